package tutti;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.Test;
import tutti.testing.Job;
import tutti.testing.Job.Worker;
import tutti.testing.OnBothBackends;
import tutti.testing.Programs;

public final class LoadingTest extends OnBothBackends {
    /** A rank in a JVM of its own. */
    public static final class Rank {
        private Rank() {}

        public static void main(String[] config) {
            try (Communicator comm = Communicator.init(String.join(" ", config))) {
                System.out.print(comm.allReduce(new int[] {1}, Communicator.OpType.SUM)[0]);
            }
        }
    }

    private static Process startJvm(String property, Map<String, Object> settings)
        throws Exception {
        return Programs.start(Programs.JAVA, "-Xcheck:jni", property, "-cp",
            System.getProperty("java.class.path"), Rank.class.getName(),
            String.join(" ", Job.pairs(settings)));
    }

    private static void runInOwnLoader(Map<String, Object> settings) throws Exception {
        URL[] jar = {Path.of(Programs.built("src/jvm/tutti.jar")).toUri().toURL()};
        try (
            URLClassLoader loader = new URLClassLoader(jar, ClassLoader.getPlatformClassLoader())) {
            Class<?> type = loader.loadClass("tutti.Communicator");
            Class<?> op = loader.loadClass("tutti.Communicator$OpType");
            Method allReduce = type.getMethod("allReduce", int[].class, op);
            Object comm = type.getMethod("init", Map.class).invoke(null, settings);
            Object sum = allReduce.invoke(comm, new int[] {1}, op.getField("SUM").get(null));
            ((AutoCloseable) comm).close();
            assertArrayEquals(new int[] {5}, (int[]) sum);
        }
    }

    @Test
    public void severalJvmsAndClassLoadersLoadAtOnceAndLeaveNoFile() throws Exception {
        Path folder = Programs.scratch();
        try (Job job = new Job(backend, 5)) {
            List<Process> jvms = new ArrayList<>();
            List<Worker> loaders = new ArrayList<>();
            for (int rank : new int[] {0, 1}) {
                jvms.add(startJvm("-Djava.io.tmpdir=" + folder, job.settings(rank)));
            }
            for (int rank : new int[] {2, 3, 4}) {
                loaders.add(new Worker(() -> runInOwnLoader(job.settings(rank))));
            }
            for (Process jvm : jvms) {
                assertEquals("5", Programs.finish(jvm, 0));
            }
            for (Worker loader : loaders) {
                loader.join();
            }
        }
        assertArrayEquals(new String[0], folder.toFile().list());
    }

    @Test
    public void aPropertyNamesAnotherCopy() throws Exception {
        try (Job job = new Job(backend, 1)) {
            String copy = "-Dtutti.library=" + Programs.built("src/jvm/libtutti_jni.so");
            assertEquals("1", Programs.finish(startJvm(copy, job.settings(0)), 0));
            for (String property : List.of("-Dtutti.library=/absent", "-Dtutti.tmpdir=/absent")) {
                String complaint = Programs.finish(startJvm(property, job.settings(0)), 1);
                assertTrue(complaint,
                    complaint.contains("/absent") && complaint.contains("-Dtutti.library to"));
            }
        }
    }
}
