package tutti;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The functions in native.c. Text crosses as UTF-8, since JNI's own encoding is not quite that. */
final class Native {
    private Native() {}

    static native long create(byte[] config);
    static native void connect(long comm);
    static native void disconnect(long comm);
    static native void free(long comm);
    static native void abort(long comm, byte[] reason);
    static native void checkHealth(long comm);
    static native int rank(long comm);
    static native int worldSize(long comm);
    static native byte[] rankName(long comm, int rank);
    static native byte[] setting(long comm, byte[] key);
    static native void print(long comm, byte[] text);
    static native void setDevice(int ordinal);

    static native long bufferAddress(ByteBuffer buffer);
    static native void refuse(long comm, int kind, byte[] flaw);
    static native void collective(long comm, int kind, int type, int op, int root, long count,
        long[] counts, long[] recvCounts, Object sendArray, long sendAddress, long sendBytes,
        boolean sendOnDevice, Object recvArray, long recvAddress, long recvBytes,
        boolean recvOnDevice);

    static native long startServer(byte[] config);
    static native byte[] serverAddress(long server);
    static native byte[] serverSetting(byte[] config, byte[] key);
    static native boolean awaitJob(long server, double seconds);
    static native void stopServer(long server);

    static long addressOf(ByteBuffer buffer) {
        Library.load();
        return bufferAddress(buffer);
    }

    /** Called from C. */
    static void fail(int status, byte[] message) {
        throw new TuttiException(Status.values()[status], decode(message));
    }

    /** A NUL would end the text in C, where every other control character becomes a space. */
    static byte[] encode(String text) {
        return (text.replace('\0', ' ') + '\0').getBytes(StandardCharsets.UTF_8);
    }

    static String decode(byte[] text) {
        return text == null ? null : new String(text, StandardCharsets.UTF_8);
    }
}
