package rxadk.parity;

import io.reactivex.rxjava3.core.Scheduler;
import io.reactivex.rxjava3.disposables.Disposable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/** Adds up the delays of a scheduler's timers as they fire, so that a wrong backoff shows. */
final class Waits extends Scheduler {
  static final AtomicLong MILLIS = new AtomicLong();

  private final Scheduler real;

  Waits(Scheduler real) {
    this.real = real;
  }

  @Override
  public Worker createWorker() {
    Worker worker = real.createWorker();
    return new Worker() {
      @Override
      public Disposable schedule(Runnable task, long delay, TimeUnit unit) {
        return worker.schedule(() -> { MILLIS.addAndGet(unit.toMillis(delay)); task.run(); }, delay, unit);
      }

      @Override public void dispose() { worker.dispose(); }
      @Override public boolean isDisposed() { return worker.isDisposed(); }
    };
  }
}
