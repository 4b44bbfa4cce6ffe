package tutti.spark;

import tutti.Status;
import tutti.TuttiException;

/** Spark names a GPU as the whole machine does. CUDA numbers only those that a process may see. */
final class GpuAddress {
    private GpuAddress() {}

    /** {@code visible} is the value of CUDA_VISIBLE_DEVICES, or null. */
    static int ordinal(String address, String visible) {
        if (visible == null && address.strip().matches("[0-9]{1,9}")) {
            return Integer.parseInt(address.strip());
        }
        String[] entries = visible == null ? new String[0] : visible.split(",");
        for (int ordinal = 0; ordinal < entries.length; ordinal++) {
            if (entries[ordinal].strip().equals(address.strip())) {
                return ordinal;
            }
        }
        throw new TuttiException(Status.DEVICE,
            "Spark gave this task GPU '" + address + "', which "
                + (visible == null ? "is no number" : "is not in CUDA_VISIBLE_DEVICES=" + visible)
                + "; have the discovery script name GPUs as CUDA_VISIBLE_DEVICES does, or set device");
    }
}
