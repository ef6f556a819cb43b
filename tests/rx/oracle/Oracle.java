import io.reactivex.rxjava3.core.*;
import io.reactivex.rxjava3.exceptions.*;
import io.reactivex.rxjava3.plugins.RxJavaPlugins;
import io.reactivex.rxjava3.schedulers.TestScheduler;
import io.reactivex.rxjava3.subscribers.DefaultSubscriber;
import java.io.*;
import java.lang.reflect.*;
import java.util.*;
import java.util.concurrent.*;

/**
 * Runs chains in RxJava, in virtual time. A line in is "model|stock;reader's script;expression", and a line
 * out is what happened, as JSON. The expression is in prefix form, and its calls are found by reflection.
 */
@SuppressWarnings({"unchecked", "rawtypes"})
public class Oracle {
  static TestScheduler clock;
  static List<String> log;
  static boolean isModel;

  /** A function of any arity, which becomes whichever interface RxJava asks for. */
  interface Fn {
    Object apply(Object... args) throws Throwable;
  }

  /** A function that fits only interfaces of this many arguments, to choose between overloads. */
  record OfArity(int arity, Fn fn) {}

  interface Expression {
    Object value(Object variable) throws Throwable;
  }

  public static void main(String[] unused) throws Throwable {
    RxJavaPlugins.setErrorHandler(undeliverable -> {});
    RxJavaPlugins.setComputationSchedulerHandler(real -> clock);
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = lines.readLine()) != null; ) {
      String[] parts = line.split(";");
      clock = new TestScheduler();
      log = new ArrayList<>();
      isModel = parts[0].equals("model");
      try {
        play(parse(List.of(parts[2].split(" ")).iterator()).value(null), parts[1].split(" "));
      } catch (Throwable broken) {
        throw new IllegalStateException(line, broken);
      }
      System.out.println(log);
    }
  }

  static long now() {
    return clock.now(TimeUnit.SECONDS);
  }

  static void note(Object who, Object what) {
    log.add("[\"" + who + "\"," + now() + ",\"" + what + "\"]");
  }

  /** The script is pairs of a time and a request. 0 does nothing, -1 cancels and -2 asks for all. */
  static void play(Object chain, String[] script) {
    class Reader extends DefaultSubscriber<Object> {
      void act(String step) {
        long count = Long.parseLong(step);
        if (count == -1) cancel();
        else if (count != 0) request(count == -2 ? Long.MAX_VALUE : count);
      }

      @Override protected void onStart() { act(script[1]); }
      @Override public void onNext(Object item) { note("reader", Functions.fold(item)); }
      @Override public void onError(Throwable error) { note("reader", name(error)); }
      @Override public void onComplete() { note("reader", "end"); }
    }
    Reader reader = new Reader();
    Model.flowable(chain).subscribe(reader);
    for (int i = 2; i < script.length; i += 2) {
      clock.advanceTimeTo(Long.parseLong(script[i]), TimeUnit.SECONDS);
      reader.act(script[i + 1]);
    }
  }

  static String name(Throwable error) {
    if (error instanceof CompositeException many) {
      TreeSet<String> names = new TreeSet<>();
      many.getExceptions().forEach(each -> names.add(name(each)));
      return String.join("+", names);
    }
    if (error instanceof Functions.Boom) return error.getMessage();
    if (error instanceof TimeoutException) return "timeout";
    if (error instanceof NoSuchElementException || error instanceof IndexOutOfBoundsException) return "no item";
    if (error instanceof CancellationException) return "cancelled";
    if (error instanceof MissingBackpressureException) return "overflow";
    if (String.valueOf(error.getMessage()).contains("more than one")) return "many items";
    return error.getClass().getName();
  }

  static Expression parse(Iterator<String> tokens) {
    String kind = tokens.next(), word = tokens.next();
    int count = Integer.parseInt(tokens.next());
    List<Expression> parts = new ArrayList<>();
    for (int i = 0; i < count; i++) parts.add(parse(tokens));
    if (kind.equals("lambda")) return outer -> (Fn) args -> parts.get(0).value(args.length > 0 ? args[0] : outer);
    return variable -> {
      List<Object> values = new ArrayList<>();
      for (Expression part : parts) {
        Object value = part.value(variable);
        if (value instanceof Object[] several) values.addAll(List.of(several));
        else values.add(value);
      }
      return switch (kind) {
        case "int" -> Integer.valueOf(word);
        case "list" -> values;
        case "name" -> word.equals("x") ? variable : Functions.named(word);
        case "function" -> Functions.make(word, values);
        default -> {
          Object target = values.remove(0);
          Object result = isModel ? Model.call(target, word, values) : call(target, word, values);
          // In Python a Long or a Boolean equals an Integer.
          boolean isOtherNumber = word.matches("timer|interval|count|any|all|contains|isEmpty") && target != Completable.class;
          yield isOtherNumber ? call(result, "map", List.of((Fn) args -> Functions.fold(args[0]))) : result;
        }
      };
    };
  }

  static final Map<Class<?>, Method[]> METHODS = new HashMap<>();

  static Object call(Object target, String name, List<Object> args) throws Throwable {
    Class<?> type = target instanceof Class<?> given ? given : target.getClass();
    while (!Modifier.isPublic(type.getModifiers())) type = type.getSuperclass();
    Method[] methods = METHODS.computeIfAbsent(type, each ->
        Arrays.stream(each.getMethods()).sorted(Comparator.comparing(Method::toString)).toArray(Method[]::new));
    for (Method method : methods) {
      if (!method.getName().equals(name) || method.getParameterCount() != args.size()) continue;
      if (Modifier.isStatic(method.getModifiers()) != target instanceof Class) continue;
      Object[] fitted = new Object[args.size()];
      for (int i = 0; i < fitted.length; i++) fitted[i] = fit(args.get(i), method.getParameterTypes()[i]);
      if (Arrays.asList(fitted).contains(null)) continue;
      try {
        return method.invoke(target, fitted);
      } catch (InvocationTargetException thrown) {
        throw thrown.getCause();
      }
    }
    System.err.println("RxJava has no " + type.getSimpleName() + "." + name + args);
    System.exit(1);
    return null;
  }

  /** The argument as that parameter's type, or null. */
  static Object fit(Object arg, Class<?> type) {
    if (arg instanceof Integer number && type == long.class) return (long) number;
    if (arg instanceof Integer && type == int.class || arg instanceof Boolean && type == boolean.class) return arg;
    if (!(arg instanceof Fn || arg instanceof OfArity)) return type.isInstance(arg) ? arg : null;
    if (!type.isInterface() || type.getName().matches(".*(Source|Publisher|Iterable|Collector)")) return null;
    if (arg instanceof OfArity sized && type.getMethods()[0].getParameterCount() != sized.arity) return null;
    Fn fn = arg instanceof OfArity sized ? sized.fn : (Fn) arg;
    InvocationHandler handler = (proxy, method, args) -> fn.apply(args == null ? new Object[0] : args);
    return Proxy.newProxyInstance(Oracle.class.getClassLoader(), new Class<?>[] {type}, handler);
  }
}
