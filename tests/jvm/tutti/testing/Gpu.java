package tutti.testing;

import java.nio.ByteBuffer;

/** The CUDA driver, as another library in the JVM would use it once tutti has selected a GPU. */
public final class Gpu {
    static {
        System.load(Programs.built("tests/jvm/libgpu.so"));
    }

    private Gpu() {}

    /** Returns the ordinal that is current on this thread, or -1. */
    public static native int current();

    /** Returns one bit for each ordinal that has a context in this process. */
    public static native int contexts();

    /** Returns new device memory that holds a copy of the buffer. */
    public static native long upload(ByteBuffer buffer);

    /** Copies device memory to the buffer, and frees it. */
    public static native void take(long address, ByteBuffer buffer);
}
