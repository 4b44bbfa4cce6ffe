package tutti;

import java.lang.ref.Reference;
import java.util.Locale;
import tutti.Communicator.OpType;

/** One collective's arguments. This checks what only Java can get wrong, and C checks the rest. */
final class Call {
    /** The values of {@code tutti_call_kind}, in their order. */
    enum Kind {
        NONE,
        ALLREDUCE,
        REDUCE,
        REDUCE_SCATTER,
        REDUCE_SCATTERV,
        BROADCAST,
        ALLGATHER,
        ALLGATHERV,
        GATHER,
        GATHERV,
        SCATTER,
        SCATTERV,
        ALLTOALL,
        ALLTOALLV,
        BARRIER;

        final String label = name().toLowerCase(Locale.ROOT);
    }

    final Kind kind;
    private final Span send;
    private final Span recv;
    private OpType op = OpType.SUM;
    private int root;
    private long[] counts;
    private long[] recvCounts;

    Call(Kind kind, Span send, Span recv) {
        this.kind = kind;
        this.send = send == null ? Span.UNUSED : send;
        this.recv = recv == null ? Span.UNUSED : recv;
    }

    Call op(OpType value) {
        op = value;
        return this;
    }

    Call root(int value) {
        root = value;
        return this;
    }

    Call counts(long[] value) {
        counts = value;
        return this;
    }

    Call recvCounts(long[] value) {
        recvCounts = value;
        return this;
    }

    /** The span whose length is that of the call's block, or of all blocks in an all-to-all. */
    private Span measure() {
        return kind == Kind.REDUCE_SCATTER || kind == Kind.SCATTER ? recv : send;
    }

    private boolean takesCounts() {
        return kind.label.endsWith("v");
    }

    private static String flawOf(long[] list, int size) {
        if (list == null || list.length != size) {
            return "the counts must have one entry for each of the " + size + " ranks";
        }
        for (long count : list) {
            if (count < 0) {
                return "a count is " + count;
            }
        }
        return null;
    }

    private String flaw(int size) {
        boolean single = kind == Kind.BROADCAST;
        if (send.flaw != null || recv.flaw != null) {
            return send.flaw != null ? (single ? "data " : "send ") + send.flaw
                                     : "recv " + recv.flaw;
        }
        if (kind != Kind.BARRIER && measure() == Span.UNUSED
            && (!takesCounts() || recv == Span.UNUSED)) {
            return (single ? "data" : measure() == send ? "send" : "recv") + " is null";
        }
        if (send.type != null && recv.type != null && send.type != recv.type) {
            return "send is " + send.type + ", but recv is " + recv.type;
        }
        if (op == null) {
            return "op is null";
        }
        if (kind == Kind.ALLTOALL && send.count % size != 0) {
            return "send has " + send.count + " elements, which do not divide among " + size
                + " ranks";
        }
        String flaw = takesCounts() ? flawOf(counts, size) : null;
        return flaw == null && kind == Kind.ALLTOALLV ? flawOf(recvCounts, size) : flaw;
    }

    /** On a communicator of {@code size} ranks, or of -1 if it has yet to connect. */
    void make(long comm, int size) {
        String flaw = flaw(size);
        if (flaw != null) {
            Native.refuse(comm, kind.ordinal(), Native.encode(flaw));
            return;
        }
        DataType type = send.type != null ? send.type : recv.type;
        long count = takesCounts() ? 0 : measure().count / (kind == Kind.ALLTOALL ? size : 1);
        try {
            Native.collective(comm, kind.ordinal(), type == null ? 0 : type.ordinal(), op.ordinal(),
                root, count, counts, recvCounts, send.array(), send.address, send.nbytes(),
                send.isOnDevice(), recv.array(), recv.address, recv.nbytes(), recv.isOnDevice());
        } finally {
            Reference.reachabilityFence(this);
        }
    }
}
