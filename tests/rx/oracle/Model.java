import io.reactivex.rxjava3.core.*;
import io.reactivex.rxjava3.processors.PublishProcessor;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.reactivestreams.*;

/**
 * RxJava with rxadk's one large departure put in: no read-ahead. The operators are still RxJava's, but a valve
 * on each input lets a request through only while the operator's own reader wants an item.
 */
@SuppressWarnings({"unchecked", "rawtypes"})
class Model {
  static final String READS_AHEAD = "(flatMap|concatMap)(Maybe|Single|Completable|CompletableDelayError|Iterable)?"
      + "|merge(With|DelayError)?|concat|zip(With)?|combineLatest|withLatestFrom|observeOn|switchMap|skip(Last|Until)?|scan|amb(With)?";
  static final String IGNORES_DEMAND = "timer|interval|debounce|sample|throttle(First|Last)";

  static Class<?> typeOf(Object source) {
    Class<?> type = source instanceof Class<?> given ? given : source.getClass();
    while (type.getSuperclass() != Object.class) type = type.getSuperclass();
    return type;
  }

  static Flowable flowable(Object source) {
    if (source instanceof Maybe maybe) return maybe.toFlowable();
    if (source instanceof Single single) return single.toFlowable();
    return source instanceof Completable completable ? completable.toFlowable() : (Flowable) source;
  }

  /** The second departure: once an operator has ended, it subscribes to no more of its sources. */
  static Object call(Object target, String name, List<Object> args) throws Throwable {
    if (!name.matches("takeUntil|skipUntil|merge(With|DelayError)?|withLatestFrom|amb(With)?")) return withoutReadAhead(target, name, args);
    Oracle.Fn each = unused -> {
      boolean[] hasEnded = {false};
      List<Object> guarded = args.stream().map(arg -> unlessEnded(arg, hasEnded)).toList();
      Object result = withoutReadAhead(unlessEnded(target, hasEnded), name, guarded);
      List<Object> end = List.of((Oracle.Fn) none -> hasEnded[0] = true);
      return Oracle.call(Oracle.call(result, "doOnTerminate", end), result instanceof Flowable ? "doOnCancel" : "doOnDispose", end);
    };
    return Oracle.call(typeOf(Oracle.call(target, name, args)), "defer", List.of(each));
  }

  static Object unlessEnded(Object source, boolean[] hasEnded) {
    if (source instanceof List<?> sources) return sources.stream().map(each -> unlessEnded(each, hasEnded)).toList();
    if (source instanceof Class || !typeOf(source).getPackageName().endsWith("rxjava3.core")) return source;
    Oracle.Fn choose = unused -> {
      if (!hasEnded[0]) return source;
      Oracle.note("modelled", "no subscription after the end");
      return Oracle.call(typeOf(source), "never", List.of());
    };
    try {
      return Oracle.call(typeOf(source), "defer", List.of(choose));
    } catch (Throwable broken) {
      throw new IllegalStateException(broken);
    }
  }

  static Object withoutReadAhead(Object target, String name, List<Object> args) throws Throwable {
    Object stock = Oracle.call(target, name, args);
    if (name.equals("delay") && !args.contains(true)) stock = failingAtOnce(target, args);
    if (typeOf(target) != Flowable.class) return stock;
    if (name.matches(IGNORES_DEMAND) || name.equals("buffer") && !(args.get(args.size() - 1) instanceof Integer)) {
      return ((Flowable) stock).onBackpressureBuffer(true);
    }
    if (name.matches("doOn(Complete|Terminate)")) return Oracle.call(silentOnceCancelled((Flowable) target), name, args);
    if (name.equals("doFinally")) return ((Flowable) stock).hide(); // Fused, it may never run.
    if (name.equals("onBackpressureBuffer") && args.equals(List.of(3))) { // That overload makes room for 4.
      Oracle.note("modelled", "a buffer's capacity is exact");
      return ((Flowable) target).onBackpressureBuffer(3, () -> {}, BackpressureOverflowStrategy.ERROR);
    }
    if (name.matches("timeout|delay")) return watchedForSlowReader((Flowable) stock, name);
    if (!name.matches(READS_AHEAD + "|buffer") || name.equals("concat") && args.get(0) instanceof List) return stock;
    Oracle.Fn each = unused -> new Model().held(target, name, new ArrayList<>(args));
    return Oracle.call(typeOf(stock), "defer", List.of(each));
  }

  /** RxJava's take sends its last item and its end in one go, even if the reader cancels between them. */
  static Flowable silentOnceCancelled(Flowable<Object> source) {
    return Flowable.<Object>unsafeCreate(reader -> source.subscribe(new Relay(reader) {
      boolean isCancelled;

      @Override public void cancel() {
        isCancelled = true;
        super.cancel();
      }

      @Override public void onComplete() {
        if (isCancelled) Oracle.note("modelled", "no signal after disposal");
        else super.onComplete();
      }
    }));
  }

  /** RxJava's delay passes an error on in the same instant, but by way of its scheduler. */
  static Object failingAtOnce(Object source, List<Object> args) throws Throwable {
    Oracle.Fn each = unused -> {
      PublishProcessor<Object> failure = PublishProcessor.create();
      Oracle.Fn fail = error -> {
        Oracle.note("modelled", "delay fails without a scheduler step");
        failure.onError((Throwable) error[0]);
        return null;
      };
      Object delayed = Oracle.call(Oracle.call(source, "doOnError", List.of(fail)), "delay", args);
      return Oracle.call(delayed, "takeUntil", List.of(source instanceof Completable ? failure.ignoreElements() : failure));
    };
    return Oracle.call(typeOf(source), "defer", List.of(each));
  }

  long wanted, emitted;
  int live; // Inputs that have not ended.
  boolean isLimited; // Then RxJava notices that an input has ended only when there is demand.
  boolean keepsOrder; // Then an error must not overtake an item that a valve has let through.
  int draining; // Calls under way in which RxJava puts an item in a queue, and does not pass it on at once.
  Runnable heldError;
  final List<Valve> valves = new ArrayList<>();

  Object held(Object target, String name, List<Object> args) throws Throwable {
    if (name.endsWith("Iterable")) {
      Oracle.Fn items = (Oracle.Fn) args.get(0);
      args.set(0, (Oracle.Fn) item -> Flowable.fromIterable((Iterable) items.apply(item)));
      name = "concatMap";
    }
    if (name.matches("concatMap(Maybe|Single)")) {
      Oracle.Fn source = (Oracle.Fn) args.get(0);
      args.set(0, (Oracle.Fn) item -> flowable(source.apply(item)));
      name = "concatMap";
    }
    if (name.equals("scan") && args.size() == 2) { // A seed that is wanted goes out before the source is subscribed.
      target = ((Flowable) target).delaySubscription(Flowable.just(0));
      emitted = -1;
    }
    boolean isOneAtATime = name.startsWith("concat");
    if (isOneAtATime) { // With no queue.
      if (name.startsWith("concatMap")) args.add(name.endsWith("DelayError"));
      args.add(1);
      name = name.equals("concat") ? "merge" : name.replace("concat", "flat").replace("DelayError", "");
    }
    boolean isMerge = name.matches("(flatMap|merge|combineLatest|amb).*") && !isOneAtATime;
    isLimited = !args.isEmpty() && args.get(args.size() - 1) instanceof Integer;
    boolean holdsOne = name.matches("zip.*|observeOn|scan");
    if (name.equals("observeOn")) { // With no queue, each signal takes a step of the scheduler.
      args = new ArrayList<>(List.of(0, TimeUnit.SECONDS, args.get(0), true));
      name = "delay";
    }
    keepsOrder = isLimited || name.equals("scan");
    // Unless it is hidden, RxJava maps a source of one known item before anything is requested.
    target = name.equals("switchMap") ? ((Flowable) target).hide() : valved(target, holdsOne);
    if (!name.matches("withLatestFrom|skipUntil")) args.replaceAll(arg -> valved(arg, holdsOne));
    if (!(Oracle.call(target, name, args) instanceof Flowable<?> result)) {
      wanted = Long.MAX_VALUE;
      return Oracle.call(target, name, args);
    }
    return Flowable.<Object>unsafeCreate(reader -> result.subscribe(new Relay(reader) {
      @Override public void onNext(Object item) {
        emitted++;
        if (wanted != Long.MAX_VALUE) wanted--;
        if (wanted == 0 && valves.stream().anyMatch(valve -> valve.isUnderWay)) {
          Oracle.note("departure", "no read-ahead: several sources wait for one request");
        }
        super.onNext(item);
        turnValves();
      }

      @Override public void request(long count) {
        if (wanted == 0 && isMerge && live > 1) {
          Oracle.note("departure", "no read-ahead: several sources wait for one request");
        }
        wanted = add(wanted, count);
        drain(() -> super.request(count));
        turnValves();
      }
    }));
  }

  void drain(Runnable call) {
    draining++;
    call.run();
    if (--draining > 0 || heldError == null) return;
    Runnable error = heldError;
    heldError = null;
    error.run();
  }

  void turnValves() {
    new ArrayList<>(valves).forEach(Valve::turn);
  }

  Object valved(Object arg, boolean holdsOne) {
    if (arg instanceof Oracle.Fn fn) return (Oracle.Fn) args -> valved(fn.apply(args), false);
    if (arg instanceof List<?> sources) return sources.stream().map(each -> valved(each, holdsOne)).toList();
    if (arg instanceof Maybe || arg instanceof Single) live++;
    if (!(arg instanceof Flowable<?> source)) return arg;
    Flowable<Object> items = source.map(item -> item instanceof Flowable ? valved(item, false) : item);
    return Flowable.<Object>unsafeCreate(reader -> {
      live++;
      items.doOnTerminate(() -> live -= isLimited ? 0 : 1).subscribe(new Valve(reader, holdsOne));
    });
  }

  static long add(long a, long b) {
    return a + b < 0 ? Long.MAX_VALUE : a + b;
  }

  static class Relay implements FlowableSubscriber<Object>, Subscription {
    final Subscriber<Object> reader;
    Subscription upstream;

    Relay(Subscriber<Object> reader) { this.reader = reader; }

    @Override public void onSubscribe(Subscription subscription) {
      upstream = subscription;
      reader.onSubscribe(this);
    }

    @Override public void onNext(Object item) { reader.onNext(item); }
    @Override public void onError(Throwable error) { reader.onError(error); }
    @Override public void onComplete() { reader.onComplete(); }
    @Override public void request(long count) { upstream.request(count); }
    @Override public void cancel() { upstream.cancel(); }
  }

  class Valve extends Relay {
    final boolean holdsOne;
    long asked, passed;
    boolean isUnderWay, isPassing;

    Valve(Subscriber<Object> reader, boolean holdsOne) {
      super(reader);
      this.holdsOne = holdsOne;
      valves.add(this);
    }

    boolean isOpen() {
      return asked > 0 && wanted > 0 && !(holdsOne && passed > emitted);
    }

    void turn() {
      if (isUnderWay || isPassing || !isOpen()) return;
      isUnderWay = true;
      upstream.request(1);
    }

    @Override public void onComplete() {
      isUnderWay = false;
      drain(super::onComplete);
    }

    @Override public void onError(Throwable error) {
      if (keepsOrder && draining > 0) {
        if (heldError == null) heldError = () -> super.onError(error);
        for (Valve other : new ArrayList<>(valves)) { // The error is only late here, so they stop now.
          if (other != this && other.isPassing) other.cancel();
        }
      } else super.onError(error);
    }

    @Override public void request(long count) {
      asked = add(asked, count);
      turn();
    }

    @Override public void onNext(Object item) {
      isUnderWay = false;
      isPassing = true;
      asked--;
      passed++;
      super.onNext(item);
      isPassing = false;
      turn();
    }
  }

  /** These two have no model. It is noted when their reader was slow, which is when they may differ. */
  static Flowable watchedForSlowReader(Flowable<Object> source, String name) {
    return Flowable.<Object>unsafeCreate(reader -> source.subscribe(new Relay(reader) {
      long wanted, idleSince = Oracle.now();

      void look() {
        if (name.equals("timeout") && wanted == 0 && Oracle.now() > idleSince) {
          Oracle.note("departure", "timeout waits for a slow reader");
        }
      }

      @Override public void request(long count) {
        look();
        if (name.equals("delay") && count != Long.MAX_VALUE) Oracle.note("departure", "delay reads ahead");
        wanted = add(wanted, count);
        super.request(count);
      }

      @Override public void onNext(Object item) {
        wanted--;
        idleSince = Oracle.now();
        super.onNext(item);
      }

      @Override public void onError(Throwable error) {
        look();
        super.onError(error);
      }

      @Override public void onComplete() {
        look();
        super.onComplete();
      }

      @Override public void cancel() {
        look();
        super.cancel();
      }
    }));
  }
}
