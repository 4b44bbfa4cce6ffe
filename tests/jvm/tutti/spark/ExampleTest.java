package tutti.spark;

import static org.junit.Assert.assertEquals;
import static org.junit.Assume.assumeTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.Test;
import tutti.testing.Programs;

public final class ExampleTest {
    private static final Path HEART = Path.of(System.getProperty("heart"));

    @Test(timeout = 300_000)
    public void theHospitalsGetThePooledFit() throws Exception {
        if (!Files.isDirectory(HEART)) {
            System.out.println("SKIPPED the Spark example: there is no " + HEART);
        }
        assumeTrue(Files.isDirectory(HEART));
        List<String> command =
            new ArrayList<>(List.of(System.getenv("SPARK_HOME") + "/bin/spark-submit",
                "--driver-java-options", "-XX:TieredStopAtLevel=1"));
        Cluster.settings().forEach(
            (key, value) -> command.addAll(List.of("--conf", key + "=" + value)));
        command.addAll(List.of("--jars", Programs.built("src/jvm/tutti.jar"), "--class",
            "SparkRegression", Programs.built("examples/spark-regression.jar")));
        for (int site = 0; site < 4; site++) {
            command.add(HEART.resolve("site-" + site + ".csv").toString());
        }
        Process submitted = Programs.start(
            new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT));
        String[] fitted = Programs.finish(submitted, 0).split("\n");
        List<String> pooled = Files.readAllLines(HEART.resolve("pooled-fit.tsv"));
        assertEquals(pooled.size(), fitted.length);
        for (int i = 0; i < fitted.length; i++) {
            String[] expected = pooled.get(i).split("\t");
            String[] actual = fitted[i].split("\t");
            assertEquals(expected[0], actual[0]);
            assertEquals(
                expected[0], Double.parseDouble(expected[1]), Double.parseDouble(actual[1]), 1e-8);
        }
    }
}
