package tutti.testing;

import java.util.List;
import org.junit.Rule;
import org.junit.rules.Timeout;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

@RunWith(Parameterized.class)
public abstract class OnBothBackends {
    @Rule public final Timeout hang = Timeout.seconds(120);

    @Parameterized.Parameter public Backend backend;

    protected OnBothBackends() {}

    @Parameterized.Parameters(name = "{0}")
    public static List<Backend> backends() {
        return Backend.built();
    }
}
