package tutti;

/** Why a call failed: the values of {@code tutti_status}, in their order. */
public enum Status {
    OK,
    /** The call was refused before anything was sent, and the communicator still works. */
    ARGUMENT,
    /** Likewise: this build, protocol or mode lacks it. */
    UNSUPPORTED,
    CONFIG,
    AUTH,
    NETWORK,
    MEMORY,
    DEVICE,
    /** The ranks disagree on a call, or on the shape of the job. */
    MISMATCH,
    /** A rank did not come, or lives and did not make the call. */
    TIMEOUT,
    /** A rank, the tracker or the aggregator was lost. */
    PEER,
    /** A rank aborted, or its thread was interrupted. */
    ABORTED
}
