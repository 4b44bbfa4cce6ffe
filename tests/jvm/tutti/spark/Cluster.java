package tutti.spark;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.LinkedHashMap;
import java.util.Map;
import tutti.testing.Programs;

/** Spark's local-cluster mode: two executors, each a JVM with two slots. */
final class Cluster {
    private Cluster() {}

    static Map<String, String> settings() {
        Map<String, String> settings = new LinkedHashMap<>();
        settings.put("spark.master", "local-cluster[2,2,1024]");
        settings.put("spark.ui.enabled", "false");
        settings.put("spark.executor.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        // Spark looks for a barrier stage's slots only every 15 s, so let the executors come first.
        settings.put("spark.scheduler.minRegisteredResourcesRatio", "1");
        settings.put("spark.scheduler.maxRegisteredResourcesWaitingTime", "120s");
        settings.put("spark.cores.max", "4");
        settings.put("spark.scheduler.barrier.maxConcurrentTasksCheck.interval", "1s");
        settings.put("spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures", "120");
        return settings;
    }

    /** Each executor gets the machine's GPUs 2 and 3, which CUDA numbers 2 and 1 for it. */
    static Map<String, String> settingsWithGpus() throws IOException {
        Path script = Programs.scratch().resolve("discover-gpus");
        Files.writeString(
            script, "#!/bin/sh\necho '{\"name\": \"gpu\", \"addresses\": [\"2\", \"3\"]}'\n");
        Files.setPosixFilePermissions(script, PosixFilePermissions.fromString("rwx------"));
        Map<String, String> settings = settings();
        settings.put("spark.worker.resource.gpu.discoveryScript", script.toString());
        settings.put("spark.worker.resource.gpu.amount", "2");
        settings.put("spark.executor.resource.gpu.amount", "2");
        settings.put("spark.task.resource.gpu.amount", "1");
        settings.put("spark.executorEnv.CUDA_VISIBLE_DEVICES", "1,3,2");
        return settings;
    }
}
