package tutti.spark;

import java.io.Serializable;
import java.util.Iterator;
import tutti.Communicator;

/** What one rank does with its partition. The communicator is closed for it afterwards. */
@FunctionalInterface
public interface PartitionFunction<T, R> extends Serializable {
    R call(Communicator comm, Iterator<T> rows) throws Exception;
}
