package tutti;

import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.spi.AbstractInterruptibleChannel;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** Owns a native communicator, and holds every thread to the rules that C only states. */
final class Handle {
    /** Held for a call that may block. */
    private final Lock turn = new ReentrantLock();
    /** Read-held for the calls that any thread may make. Freeing takes both locks. */
    private final ReadWriteLock life = new ReentrantReadWriteLock();
    private final AtomicBoolean closing = new AtomicBoolean();
    private final Interruption interruption = new Interruption();
    private long pointer;
    private volatile boolean failureIsKnown;

    /** Only a channel can have Thread.interrupt() run its code, so this is one. */
    private final class Interruption extends AbstractInterruptibleChannel {
        @Override
        protected void implCloseChannel() {
            abortIfOpen("its thread was interrupted");
        }

        void watch(LongConsumer call) {
            begin();
            try {
                call.accept(pointer);
            } finally {
                try {
                    end(true);
                } catch (AsynchronousCloseException reportedByTheJob) {
                    // This call or the next fails with the job's own first cause.
                }
            }
        }
    }

    Handle(long pointer) {
        this.pointer = pointer;
    }

    private static TuttiException closed(String name) {
        return new TuttiException(Status.ARGUMENT, name + ": the communicator is closed");
    }

    /** Makes a call that may block, and that an interrupt ends. */
    void run(String name, LongConsumer call) {
        if (!turn.tryLock()) {
            throw new TuttiException(
                Status.ARGUMENT, name + ": another thread is using the communicator");
        }
        try {
            if (pointer == 0) {
                throw closed(name);
            }
            interruption.watch(call);
        } catch (TuttiException e) {
            failureIsKnown |=
                e.getStatus() != Status.ARGUMENT && e.getStatus() != Status.UNSUPPORTED;
            throw e;
        } finally {
            turn.unlock();
        }
    }

    /** Makes a call that does not block. */
    <T> T ask(String name, LongFunction<T> question) {
        life.readLock().lock();
        try {
            if (pointer == 0) {
                throw closed(name);
            }
            return question.apply(pointer);
        } finally {
            life.readLock().unlock();
        }
    }

    private void abortIfOpen(String reason) {
        life.readLock().lock();
        try {
            Native.abort(pointer, Native.encode(reason));
        } finally {
            life.readLock().unlock();
        }
    }

    void abort(String reason) {
        failureIsKnown = true;
        abortIfOpen(reason);
    }

    void close() {
        if (closing.getAndSet(true)) {
            return;
        }
        if (!turn.tryLock()) {
            abort("its communicator was closed during a call");
            turn.lock();
        }
        try {
            interruption.watch(Native::disconnect);
        } catch (TuttiException e) {
            if (!failureIsKnown) {
                throw e;
            }
        } finally {
            free();
            turn.unlock();
        }
    }

    private void free() {
        life.writeLock().lock();
        long doomed = pointer;
        pointer = 0;
        life.writeLock().unlock();
        Native.free(doomed);
    }

    /** For a communicator that was dropped: its heartbeats would keep the others waiting. */
    void discard() {
        abort("its communicator was never closed");
        close();
    }
}
