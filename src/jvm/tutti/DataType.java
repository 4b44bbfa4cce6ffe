package tutti;

/** The type of a buffer's elements: the values of {@code tutti_type}, in their order. */
public enum DataType {
    INT8(1),
    UINT8(1),
    INT16(2),
    UINT16(2),
    INT32(4),
    UINT32(4),
    INT64(8),
    UINT64(8),
    FLOAT16(2),
    BFLOAT16(2),
    FLOAT32(4),
    FLOAT64(8);

    private final int size;

    DataType(int size) {
        this.size = size;
    }

    /** Returns the bytes in one element. */
    public int getSize() {
        return size;
    }
}
