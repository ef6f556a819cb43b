package rxadk.parity;

import com.google.common.util.concurrent.Uninterruptibles;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Notification;
import io.reactivex.rxjava3.core.Scheduler;
import io.reactivex.rxjava3.disposables.Disposable;
import io.reactivex.rxjava3.disposables.SerialDisposable;
import io.reactivex.rxjava3.subjects.SingleSubject;
import java.util.Comparator;
import java.util.Queue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.PriorityBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/** Adds up the delays of a scheduler's timers as they fire, so that a wrong backoff shows. The Python twin is _port/waits.py. */
final class Waits extends Scheduler {
  private record Timer(long due, Disposable handle, Runnable fireNow) {}

  static final AtomicLong MILLIS = new AtomicLong();

  private static final Queue<Timer> WAITING = new PriorityBlockingQueue<>(8, Comparator.comparing(Timer::due));
  private static final long PATIENCE = 30;

  /** The thread that called the current hook, if that hook's waits need not really pass. */
  private static volatile Thread hurried;

  private final Scheduler real;

  Waits(Scheduler real) {
    this.real = real;
  }

  /** Waits for a hook. If it `hurries`, each timer that the hook waits for fires early, in its turn. */
  static Notification<?> outcomeOf(Maybe<?> hook, boolean hurries) {
    MILLIS.set(0);
    WAITING.clear();
    hurried = hurries ? Thread.currentThread() : null;
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE);
    SingleSubject<Notification<?>> outcome = SingleSubject.create();
    CountDownLatch done = new CountDownLatch(1);
    Disposable call = hook.materialize().doFinally(done::countDown).subscribe(outcome::onSuccess);
    while (!Uninterruptibles.awaitUninterruptibly(done, 1, TimeUnit.MILLISECONDS) && System.nanoTime() - deadline < 0) {
      Timer next = hurries ? WAITING.poll() : null;
      if (next != null && !next.handle.isDisposed()) {
        next.fireNow.run();
      }
    }
    call.dispose();
    hurried = null;
    return outcome.hasValue() ? outcome.getValue() : Notification.createOnError(new IllegalStateException("no outcome in 30 s"));
  }

  static void sleep(long millis) throws InterruptedException {
    Thread.sleep(Thread.currentThread() == hurried ? Math.min(0, millis) : millis);
    MILLIS.addAndGet(millis);
  }

  @Override
  public Worker createWorker() {
    Worker worker = real.createWorker();
    return new Worker() {
      @Override
      public Disposable schedule(Runnable task, long delay, TimeUnit unit) {
        AtomicBoolean hasFired = new AtomicBoolean();
        Runnable fire = () -> {
          if (!hasFired.getAndSet(true)) {
            MILLIS.addAndGet(unit.toMillis(delay));
            task.run();
          }
        };
        long due = MILLIS.get() + unit.toMillis(delay);
        SerialDisposable handle = new SerialDisposable(worker.schedule(fire, delay, unit));
        if (delay > 0 && hurried != null) {
          WAITING.add(new Timer(due, handle, () -> handle.set(worker.schedule(fire))));
        }
        return handle;
      }

      @Override public void dispose() { worker.dispose(); }
      @Override public boolean isDisposed() { return worker.isDisposed(); }
    };
  }
}
