package tutti.testing;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Settings for each backend. The federated one runs mutual TLS on two self-signed leaves, as
 * XGBoost's guide does.
 */
public enum Backend {
    SOCKET,
    FEDERATED;

    private static Path certificates;

    public static List<Backend> built() {
        return Boolean.getBoolean("federated") ? List.of(values()) : List.of(SOCKET);
    }

    public static synchronized String pem(String name) throws IOException, InterruptedException {
        if (certificates == null) {
            certificates = Programs.scratch();
            for (String side : List.of("server", "client")) {
                Programs.finish(
                    Programs.start("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-days", "365", "-subj", "/CN=" + side,
                        "-addext", "subjectAltName=IP:127.0.0.1", "-addext",
                        "basicConstraints=CA:FALSE", "-keyout",
                        certificates + "/" + side + "-key.pem", "-out",
                        certificates + "/" + side + "-cert.pem"),
                    0);
            }
        }
        return certificates + "/" + name + ".pem";
    }

    private Map<String, Object> keysOf(String side, String other)
        throws IOException, InterruptedException {
        Map<String, Object> settings = new HashMap<>(Map.of("backend", name(), "log", "off"));
        if (this == FEDERATED) {
            settings.putAll(Map.of("ca", pem(other + "-cert"), "cert", pem(side + "-cert"), "key",
                pem(side + "-key")));
        }
        return settings;
    }

    public Map<String, Object> serverSettings() throws IOException, InterruptedException {
        Map<String, Object> settings = keysOf("server", "client");
        settings.put("listen", "127.0.0.1:0");
        return settings;
    }

    /** What a worker adds to those that the server hands out. */
    public Map<String, Object> workerSettings() throws IOException, InterruptedException {
        return keysOf("client", "server");
    }
}
