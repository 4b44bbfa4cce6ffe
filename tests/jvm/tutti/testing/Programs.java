package tutti.testing;

import static org.junit.Assert.assertEquals;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.concurrent.Callable;
import java.util.stream.Stream;

/** Files and processes around the tests. */
public final class Programs {
    public static final String JAVA = System.getProperty("java.home") + "/bin/java";

    private Programs() {}

    public static String built(String path) {
        return System.getenv("TUTTI_BUILD") + "/" + path;
    }

    public static Process start(String... command) throws IOException {
        return start(new ProcessBuilder(command).redirectErrorStream(true));
    }

    public static Process start(ProcessBuilder builder) throws IOException {
        Process process = builder.start();
        Runtime.getRuntime().addShutdownHook(new Thread(process::destroy));
        return process;
    }

    /** Returns what the process printed. */
    public static String finish(Process process, int status)
        throws IOException, InterruptedException {
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertEquals(output, status, process.waitFor());
        return output;
    }

    /** Returns a folder that lasts as long as this JVM. */
    public static Path scratch() throws IOException {
        Path folder = Files.createTempDirectory("tutti-test");
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try (Stream<Path> paths = Files.walk(folder)) {
                paths.sorted(Comparator.reverseOrder()).forEach(path -> path.toFile().delete());
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }));
        return folder;
    }

    /** The test's own timeout ends this, if nothing else does. */
    public static void await(Callable<Boolean> condition) throws Exception {
        while (!condition.call()) {
            Thread.sleep(10);
        }
    }
}
