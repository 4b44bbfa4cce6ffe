package tutti;

import java.io.File;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.StringJoiner;

/** Turns settings into the config string that the library reads. */
final class Config {
    private Config() {}

    static byte[] encode(String config) {
        if (config == null) {
            throw new TuttiException(Status.ARGUMENT, "the config is null; pass \"\" for none");
        }
        if (config.indexOf('\0') >= 0) {
            throw new TuttiException(Status.CONFIG, "the config has a NUL character");
        }
        return Native.encode(config);
    }

    /** JSON, as only that can hold any value. */
    static String of(Map<String, ?> settings) {
        if (settings == null) {
            throw new TuttiException(Status.ARGUMENT, "the settings are null");
        }
        StringJoiner json = new StringJoiner(",", "{", "}");
        settings.forEach((key, value) -> {
            if (key == null) {
                throw new TuttiException(Status.CONFIG, "a setting's key is null");
            }
            json.add(quote(key) + ":" + (value == null ? "null" : quote(spell(key, value))));
        });
        return json.toString();
    }

    private static String spell(String key, Object value) {
        if (value instanceof Duration) {
            Duration time = (Duration) value;
            return BigDecimal.valueOf(time.getNano(), 9)
                       .add(BigDecimal.valueOf(time.getSeconds()))
                       .stripTrailingZeros()
                       .toPlainString()
                + "s";
        }
        if (value instanceof CharSequence || value instanceof Number || value instanceof Boolean
            || value instanceof Path || value instanceof File || value instanceof Enum) {
            return value.toString();
        }
        throw new TuttiException(Status.CONFIG,
            "the value of " + key + " is a " + value.getClass().getTypeName() + "; pass a string");
    }

    private static String quote(String text) {
        return '"' + text.replace("\\", "\\\\").replace("\"", "\\\"") + '"';
    }
}
