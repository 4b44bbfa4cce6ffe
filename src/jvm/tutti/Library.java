package tutti;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the native library, once for each class loader. */
final class Library {
    private static volatile boolean loaded;

    private Library() {}

    /** Not a static initialiser: its failure would be explained once, and could not be retried. */
    static void load() {
        if (loaded) {
            return;
        }
        synchronized (Library.class) {
            String copy = System.getProperty("tutti.library");
            try {
                if (!loaded && copy != null) {
                    System.load(Path.of(copy).toAbsolutePath().toString());
                } else if (!loaded) {
                    loadFromJar();
                }
            } catch (IOException | UnsatisfiedLinkError e) {
                throw new TuttiException(Status.UNSUPPORTED,
                    "cannot load tutti's native library: " + e
                        + "; set -Dtutti.tmpdir to a folder that allows execution, or"
                        + " -Dtutti.library to an installed libtutti_jni.so",
                    e);
            }
            loaded = true;
        }
    }

    /** Each loader gets a file of its own: the JVM lets only one of them have any given file. */
    private static void loadFromJar() throws IOException {
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        Path folder =
            Path.of(System.getProperty("tutti.tmpdir", System.getProperty("java.io.tmpdir")));
        try (InputStream packed =
                 Library.class.getResourceAsStream("native/" + platform + "/libtutti_jni.so")) {
            if (packed == null) {
                throw new TuttiException(
                    Status.UNSUPPORTED, "this tutti.jar was not built for " + platform);
            }
            Path file = Files.createTempFile(folder, "libtutti_jni", ".so");
            try {
                // Written in place, so that it keeps the permissions that shut other users out.
                try (OutputStream unpacked = Files.newOutputStream(file)) {
                    packed.transferTo(unpacked);
                }
                System.load(file.toAbsolutePath().toString());
            } finally {
                Files.deleteIfExists(file);
            }
        }
    }
}
