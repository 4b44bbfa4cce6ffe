package tutti;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static tutti.testing.Job.fails;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;
import tutti.Communicator.OpType;
import tutti.testing.Gpu;

/** Bad input, in a job of one rank. Each test has a thread of its own, which has no GPU yet. */
public final class ArgumentsTest {
    @Rule public final Timeout hang = Timeout.seconds(120);

    private static final Span FOUR = Span.of(new int[4]);

    private static ByteBuffer direct(int nbytes) {
        return ByteBuffer.allocateDirect(nbytes).order(ByteOrder.nativeOrder());
    }

    private static void refusesRecv(Communicator comm, String words, Span recv) {
        fails(Status.ARGUMENT, "allreduce: recv" + words,
            () -> comm.allReduce(FOUR, recv, OpType.SUM));
        assertArrayEquals(new int[] {7}, comm.allReduce(new int[] {7}, OpType.SUM));
    }

    @Test
    public void badBuffersAreRefusedAndTheCommunicatorLives() {
        try (Communicator comm = Communicator.init("")) {
            refusesRecv(comm, " has 0 elements, and the call needs 4", null);
            refusesRecv(comm, " is null", Span.of((int[]) null));
            refusesRecv(comm, " is null", Span.of(null, DataType.INT32));
            refusesRecv(comm, " has null for its type", Span.of(direct(16), null));
            refusesRecv(comm, " has 3 elements", Span.of(new int[3]));
            refusesRecv(comm, " has 3 elements", Span.of(direct(16).position(4), DataType.INT32));
            refusesRecv(comm, " has 17 bytes", Span.of(direct(17), DataType.INT32));
            refusesRecv(comm, " is not aligned", Span.of(direct(17).position(1), DataType.INT32));
            refusesRecv(
                comm, " is a heap buffer", Span.of(ByteBuffer.allocate(16), DataType.INT32));
            refusesRecv(
                comm, " is read-only", Span.of(direct(16).asReadOnlyBuffer(), DataType.INT32));
            refusesRecv(
                comm, " is BIG_ENDIAN", Span.of(ByteBuffer.allocateDirect(16), DataType.INT32));
            refusesRecv(comm, " is a slice", FOUR.slice(1, 4));
            refusesRecv(comm, " is a slice", FOUR.slice(-1, 4));
            refusesRecv(comm, " is a slice", FOUR.slice(Long.MAX_VALUE, Long.MAX_VALUE));
        }
    }

    @Test
    public void badDeviceAddressesAreRefused() {
        try (Communicator comm = Communicator.init("")) {
            refusesRecv(comm, " is device memory, but", Span.ofDevice(4096, 16, DataType.INT32));
            fails(Status.DEVICE, "there are 4 GPUs", () -> Communicator.setDevice(4));
            Communicator.setDevice(3);
            refusesRecv(
                comm, ", at 0x1000, is not device memory", Span.ofDevice(4096, 16, DataType.INT32));
            refusesRecv(comm, ", at (nil), is not", Span.ofDevice(0, 16, DataType.INT32));
            refusesRecv(comm, " has -4 bytes", Span.ofDevice(4096, -4, DataType.INT32));
            refusesRecv(comm, " has less than 16",
                Span.ofDevice(Gpu.upload(direct(8)), 16, DataType.INT32));
            assertEquals("3", comm.getSetting("device"));
        }
    }

    @Test
    public void otherBadArgumentsAreRefused() {
        try (Communicator comm = Communicator.init("")) {
            fails(
                Status.ARGUMENT, "send is null", () -> comm.allReduce((float[]) null, OpType.SUM));
            fails(Status.ARGUMENT, "recv is null", () -> comm.scatter(FOUR, null, 0));
            fails(Status.ARGUMENT, "data is null", () -> comm.broadcast(null, 0));
            fails(Status.ARGUMENT, "op is null", () -> comm.allReduce(FOUR, FOUR, null));
            fails(Status.ARGUMENT, "floating types", () -> comm.allReduce(FOUR, FOUR, OpType.AVG));
            fails(Status.ARGUMENT, "recv is FLOAT32",
                () -> comm.allGather(FOUR, Span.of(new float[4])));
            fails(Status.ARGUMENT, "root -1", () -> comm.broadcast(FOUR, -1));
            fails(Status.ARGUMENT, "one entry", () -> comm.allGatherV(FOUR, FOUR, null));
            fails(Status.ARGUMENT, "one entry",
                () -> comm.allToAllV(FOUR, new long[1], FOUR, new long[0]));
            fails(Status.ARGUMENT, "a count is -1",
                () -> comm.allGatherV(FOUR, FOUR, new long[] {-1}));
            fails(Status.ARGUMENT, "send has 4", () -> comm.allGatherV(FOUR, FOUR, new long[] {5}));
            fails(Status.ARGUMENT, "more than memory",
                () -> comm.allGatherV(FOUR, FOUR, new long[] {Long.MAX_VALUE}));
            fails(Status.ARGUMENT, "null", () -> comm.print(null));
            assertNull(comm.getRankName(1));
        }
    }

    @Test
    public void useBeforeConnectAndAfterCloseThrows() {
        Communicator comm = Communicator.create("address=127.0.0.1:1 tracker=external");
        fails(Status.ARGUMENT, "not connected yet", () -> comm.allToAll(FOUR, FOUR));
        fails(Status.ARGUMENT, "not connected yet", () -> comm.allGatherV(FOUR, FOUR, null));
        comm.close();
        comm.close();
        comm.abort("too late");
        fails(Status.ARGUMENT, "closed", comm::barrier);
        fails(Status.ARGUMENT, "closed", comm::getRank);
        fails(Status.ARGUMENT, "closed", () -> comm.print("x"));
    }

    @Test
    public void settingsKeepTheirMeaning() {
        String job = "\"a\\u0041' \u00e9\u4e2d\ud83c\udfbb\n";
        Map<String, Object> settings = new HashMap<>(Map.of(
            "JOB", job, "timeout", Duration.ofMillis(1500), "shm", false, "peer_timeout", 1e-4));
        settings.put("rank", null);
        try (Communicator comm = Communicator.init(settings)) {
            assertEquals(job, comm.getSetting("job"));
            assertEquals("1.5s", comm.getSetting("timeout"));
            assertEquals("false", comm.getSetting("shm"));
        }
        fails(Status.ARGUMENT, "null", () -> Communicator.init((String) null));
        fails(Status.ARGUMENT, "null", () -> Communicator.init((Map<String, ?>) null));
        fails(Status.CONFIG, "NUL", () -> Communicator.init(Map.of("job", "a\0b")));
        fails(Status.CONFIG, "pass a string", () -> Communicator.init(Map.of("job", List.of())));
        fails(Status.CONFIG, "'\ud83c\udfbb'", () -> Communicator.init("\ud83c\udfbb=1"));
    }
}
