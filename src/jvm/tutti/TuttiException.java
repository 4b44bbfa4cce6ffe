package tutti;

/** A failure, with the library's status and its whole message. */
public final class TuttiException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final Status status;

    public TuttiException(Status status, String message) {
        this(status, message, null);
    }

    public TuttiException(Status status, String message, Throwable cause) {
        super(message, cause);
        this.status = status;
    }

    public Status getStatus() {
        return status;
    }

    @Override
    public String toString() {
        return super.toString() + " (TUTTI_ERR_" + status + ")";
    }
}
