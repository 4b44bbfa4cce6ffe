package tutti;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.Map;
import java.util.function.LongConsumer;
import tutti.Call.Kind;

/**
 * One rank of a job. Every rank makes the same collective calls in the same order.
 *
 * <p>One thread at a time makes calls; {@link #abort}, {@link #close} and the questions may come
 * from any. Failures throw {@link TuttiException}. Interrupting a thread in a call aborts the job,
 * and leaves the thread's interrupt status set.
 *
 * <p>Blocks lie end to end in rank order, and {@code counts} has one entry for each rank. A span
 * may be longer than the call needs, unless it gives the block's length. One that this rank does
 * not use may be null.
 */
public final class Communicator implements AutoCloseable {
    /**
     * The values of {@code tutti_op}, in their order. AVG is for floating types, and the last
     * three for integers.
     */
    public enum OpType { SUM, PROD, MIN, MAX, AVG, BAND, BOR, BXOR }

    private static final Cleaner CLEANER = Cleaner.create();

    private final Handle handle;

    private Communicator(Handle handle) {
        this.handle = handle;
        CLEANER.register(this, handle::discard);
    }

    /** Joins a job, and waits until every rank has. The config overrides {@code TUTTI_CONFIG}. */
    public static Communicator init(String config) {
        Communicator comm = create(config);
        try {
            comm.connect();
        } catch (RuntimeException e) {
            comm.handle.discard();
            throw e;
        }
        return comm;
    }

    /** The same, from strings, numbers, booleans, paths and durations. A null value is unset. */
    public static Communicator init(Map<String, ?> settings) {
        return init(Config.of(settings));
    }

    /** The first half of {@code init}, after which another thread can abort the second. */
    public static Communicator create(String config) {
        Library.load();
        return new Communicator(new Handle(Native.create(Config.encode(config))));
    }

    public static Communicator create(Map<String, ?> settings) {
        return create(Config.of(settings));
    }

    /** The second half of {@code init}. */
    public void connect() {
        run("connect", Native::connect);
    }

    /** Makes that GPU current on this thread, for CUDA and for communicators that have none yet. */
    public static void setDevice(int ordinal) {
        Library.load();
        Native.setDevice(ordinal);
    }

    public int getRank() {
        return handle.ask("getRank", Native::rank);
    }

    public int getWorldSize() {
        return handle.ask("getWorldSize", Native::worldSize);
    }

    /** Returns the party's name or the rank's host, or null if there is no such rank. */
    public String getRankName(int rank) {
        return handle.ask("getRankName", comm -> Native.decode(Native.rankName(comm, rank)));
    }

    /** Returns the value in force, or null if the key is unknown, unset or a secret. */
    public String getSetting(String key) {
        byte[] encoded = encode("getSetting", key);
        return handle.ask("getSetting", comm -> Native.decode(Native.setting(comm, encoded)));
    }

    /** Throws the job's first failure, if it has had one. Does not block. */
    public void checkHealth() {
        handle.ask("checkHealth", comm -> {
            Native.checkHealth(comm);
            return null;
        });
    }

    /** Writes one line to the tracker's or aggregator's log. Not a collective. */
    public void print(String text) {
        byte[] encoded = encode("print", text);
        run("print", comm -> Native.print(comm, encoded));
    }

    /**
     * Ends the job on every rank. After {@link #close} it does nothing, so it may race with that.
     */
    public void abort(String reason) {
        handle.abort(reason == null ? "" : reason);
    }

    /**
     * Waits for the other ranks, and frees the communicator whatever the outcome. It throws the
     * job's failure, unless a call has thrown that already or this rank aborted. If another thread
     * is in a call, it aborts the job.
     */
    @Override
    public void close() {
        try {
            handle.close();
        } finally {
            Reference.reachabilityFence(this);
        }
    }

    /** Combines {@code send} over all ranks into {@code recv}, which may be the same span. */
    public void allReduce(Span send, Span recv, OpType op) {
        make(new Call(Kind.ALLREDUCE, send, recv).op(op));
    }

    /** Returns a new array. */
    public float[] allReduce(float[] elements, OpType op) {
        float[] result = elements == null ? null : new float[elements.length];
        allReduce(Span.of(elements), Span.of(result), op);
        return result;
    }

    /** Returns a new array. */
    public double[] allReduce(double[] elements, OpType op) {
        double[] result = elements == null ? null : new double[elements.length];
        allReduce(Span.of(elements), Span.of(result), op);
        return result;
    }

    /** Returns a new array. */
    public int[] allReduce(int[] elements, OpType op) {
        int[] result = elements == null ? null : new int[elements.length];
        allReduce(Span.of(elements), Span.of(result), op);
        return result;
    }

    /** Returns a new array. */
    public long[] allReduce(long[] elements, OpType op) {
        long[] result = elements == null ? null : new long[elements.length];
        allReduce(Span.of(elements), Span.of(result), op);
        return result;
    }

    /** As {@code allReduce}, with the result on {@code root} alone. */
    public void reduce(Span send, Span recv, OpType op, int root) {
        make(new Call(Kind.REDUCE, send, recv).op(op).root(root));
    }

    /** Rank r receives block r of {@code send}, combined. A block is as long as {@code recv}. */
    public void reduceScatter(Span send, Span recv, OpType op) {
        make(new Call(Kind.REDUCE_SCATTER, send, recv).op(op));
    }

    public void reduceScatterV(Span send, Span recv, long[] counts, OpType op) {
        make(new Call(Kind.REDUCE_SCATTERV, send, recv).counts(counts).op(op));
    }

    /** Copies the root's {@code data} to every rank's. */
    public void broadcast(Span data, int root) {
        make(new Call(Kind.BROADCAST, data, data).root(root));
    }

    /** Block r of {@code recv} becomes rank r's {@code send}. */
    public void allGather(Span send, Span recv) {
        make(new Call(Kind.ALLGATHER, send, recv));
    }

    public void allGatherV(Span send, Span recv, long[] counts) {
        make(new Call(Kind.ALLGATHERV, send, recv).counts(counts));
    }

    /** As {@code allGather}, with the result on {@code root} alone. */
    public void gather(Span send, Span recv, int root) {
        make(new Call(Kind.GATHER, send, recv).root(root));
    }

    public void gatherV(Span send, Span recv, long[] counts, int root) {
        make(new Call(Kind.GATHERV, send, recv).counts(counts).root(root));
    }

    /** Rank r receives block r of the root's {@code send}. A block is as long as {@code recv}. */
    public void scatter(Span send, Span recv, int root) {
        make(new Call(Kind.SCATTER, send, recv).root(root));
    }

    public void scatterV(Span send, Span recv, long[] counts, int root) {
        make(new Call(Kind.SCATTERV, send, recv).counts(counts).root(root));
    }

    /** {@code send} is cut into equal blocks. Block j of rank i becomes block i of rank j. */
    public void allToAll(Span send, Span recv) {
        make(new Call(Kind.ALLTOALL, send, recv));
    }

    /** Rank i's {@code sendCounts[j]} must equal rank j's {@code recvCounts[i]}. */
    public void allToAllV(Span send, long[] sendCounts, Span recv, long[] recvCounts) {
        make(new Call(Kind.ALLTOALLV, send, recv).counts(sendCounts).recvCounts(recvCounts));
    }

    /** Returns once every rank has called it. */
    public void barrier() {
        make(new Call(Kind.BARRIER, null, null));
    }

    private static byte[] encode(String call, String text) {
        if (text == null) {
            throw new TuttiException(Status.ARGUMENT, call + ": the argument is null");
        }
        return Native.encode(text);
    }

    private void make(Call call) {
        run(call.kind.label, comm -> call.make(comm, Native.worldSize(comm)));
    }

    private void run(String name, LongConsumer call) {
        try {
            handle.run(name, call);
        } finally {
            Reference.reachabilityFence(this);
        }
    }
}
