import io.reactivex.rxjava3.core.*;
import java.lang.reflect.*;
import java.util.*;
import java.util.concurrent.*;
import org.reactivestreams.Subscription;

/** The functions and constants that chains use. functions.py has the same ones. */
@SuppressWarnings({"unchecked", "rawtypes"})
class Functions {
  static class Boom extends RuntimeException {
    Boom(Object number) { super("boom" + number, null, false, false); }
  }

  static int fold(Object value) {
    if (value instanceof Integer || value instanceof Long) return ((Number) value).intValue();
    if (value instanceof Boolean truth) return truth ? 1 : 0;
    if (value instanceof Throwable) return 5;
    if (value instanceof Notification signal) return signal.isOnNext() ? fold(signal.getValue()) : signal.isOnError() ? 5 : 6;
    int total = 0;
    if (value instanceof Object[] several) value = Arrays.asList(several);
    if (value instanceof List items) for (Object item : items) total = (total * 7 + fold(item)) % 101;
    return total;
  }

  static Object named(String name) throws ClassNotFoundException {
    return switch (name) {
      case "True" -> true;
      case "False" -> false;
      case "clock" -> Oracle.clock;
      case "BUFFER", "DROP", "LATEST" -> BackpressureStrategy.valueOf(name);
      case "DROP_OLDEST", "DROP_LATEST" -> BackpressureOverflowStrategy.valueOf(name);
      case "list" -> (Oracle.Fn) args -> new ArrayList<>();
      case "append" -> (Oracle.Fn) args -> ((List) args[0]).add(args[1]);
      case "same_parity" -> new Oracle.OfArity(2, args -> fold(args[0]) % 2 == fold(args[1]) % 2);
      case "spread" -> (Oracle.Fn) args -> List.of(fold(args), 1).subList(0, fold(args) % 3);
      case "if_odd" -> (Oracle.Fn) args -> Optional.of(fold(args)).filter(number -> number % 2 == 1);
      case "add_one" -> (Oracle.Fn) args -> addingOne(args[0]);
      default -> Class.forName("io.reactivex.rxjava3.core." + name);
    };
  }

  static Object make(String name, List<Object> given) {
    Object first = given.get(0);
    int k = fold(first);
    int[] calls = {0};
    return switch (name) {
      case "seconds" -> new Object[] {first, TimeUnit.SECONDS};
      case "Boom" -> new Boom(first);
      case "optional" -> Optional.of(first).filter(number -> k % 2 == 1);
      case "finished" -> CompletableFuture.completedFuture(first);
      case "stream" -> ((List) first).stream();
      case "plus" -> (Oracle.Fn) args -> fold(args) + k;
      case "unless_multiple" -> new Oracle.OfArity(1, args -> fold(args) % k != 0);
      case "key" -> new Oracle.OfArity(1, args -> fold(args) % k);
      case "attempts_under" -> new Oracle.OfArity(2, args -> fold(args[0]) < k);
      case "every" -> (Oracle.Fn) args -> ++calls[0] % k == 0;
      case "all_but_every" -> new Oracle.OfArity(1, args -> ++calls[0] % k != 0);
      case "one_of" -> (Oracle.Fn) args -> given.get(fold(args) % given.size());
      case "in_turn" -> (Oracle.Fn) args -> given.get(calls[0]++ % given.size());
      case "log" -> (Oracle.Fn) args -> {
        Oracle.note(k, fold(args));
        return k;
      };
      case "fails_on_multiple" -> (Oracle.Fn) args -> {
        if (fold(args) % k == 0) throw new Boom(k);
        return fold(args);
      };
      case "emit" -> (Oracle.Fn) args -> emit(args[0], k, (List) given.get(1), fold(given.get(2)));
      case "until_ended" -> untilEnded(first, (Oracle.Fn) given.get(1));
      default -> throw new IllegalArgumentException(name);
    };
  }

  static Object emit(Object emitter, int id, List<Object> items, int ending) throws Throwable {
    Class<?> type = Arrays.stream(new Class<?>[] {FlowableEmitter.class, MaybeEmitter.class, SingleEmitter.class,
        CompletableEmitter.class}).filter(each -> each.isInstance(emitter)).findFirst().get();
    io.reactivex.rxjava3.functions.Cancellable release = () -> Oracle.note(id, 0);
    type.getMethod("setCancellable", io.reactivex.rxjava3.functions.Cancellable.class).invoke(emitter, release);
    for (Object item : items) {
      type.getMethod(type == FlowableEmitter.class ? "onNext" : "onSuccess", Object.class).invoke(emitter, item);
    }
    if (ending == 1) type.getMethod("onComplete").invoke(emitter);
    if (ending == 2) type.getMethod("onError", Throwable.class).invoke(emitter, new Boom(id));
    return null;
  }

  /** An observer of the same kind, for lift. */
  static Object addingOne(Object downstream) {
    Class<?>[] kinds = Arrays.stream(new Class<?>[] {FlowableSubscriber.class, MaybeObserver.class,
        SingleObserver.class, CompletableObserver.class}).filter(each -> each.isInstance(downstream)).toArray(Class[]::new);
    return Proxy.newProxyInstance(Oracle.class.getClassLoader(), kinds, (proxy, method, args) -> {
      if (method.getName().matches("onNext|onSuccess")) return method.invoke(downstream, fold(args) + 1);
      if (args == null || method.getParameterTypes()[0] != Subscription.class) return method.invoke(downstream, args);
      Model.Relay plain = new Model.Relay((FlowableSubscriber) downstream); // Or fusion would go round this observer.
      plain.onSubscribe((Subscription) args[0]);
      return null;
    });
  }

  /** doOnDispose, without the calls that RxJava makes after the source has ended. */
  static Object untilEnded(Object source, Oracle.Fn action) {
    Oracle.Fn each = unused -> {
      boolean[] isOver = {false};
      Oracle.Fn end = args -> isOver[0] = true;
      Oracle.Fn dispose = args -> isOver[0] ? null : action.apply(end.apply() == null);
      Object watched = Oracle.call(source, "doOnTerminate", List.of(end));
      return Oracle.call(watched, source instanceof Flowable ? "doOnCancel" : "doOnDispose", List.of(dispose));
    };
    try {
      return Oracle.call(Model.typeOf(source), "defer", List.of(each));
    } catch (Throwable broken) {
      throw new IllegalStateException(broken);
    }
  }
}
