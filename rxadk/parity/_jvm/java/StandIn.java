package rxadk.parity;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.NullNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.common.base.Throwables;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Single;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** A collaborator of the plugin under test, which traces its calls. The Python twin is _port/arguments.py. */
record StandIn(JsonNode script, Trace trace) implements InvocationHandler {
  /** For each stand-in, the shape of each of its methods' results. */
  static final ObjectNode SHAPES = Trace.object();

  private static final Map<String, String> SNAKE_CASE = new ConcurrentHashMap<>();

  Object as(Class<?> type) {
    ObjectNode shapes = SHAPES.withObjectProperty(script.get("$stand_in").asText());
    Arrays.stream(type.getMethods())
        .filter(m -> !shapes.has(snakeCase(m.getName())))
        .sorted(Comparator.comparing(Method::toString))
        .forEach(m -> shapes.set(snakeCase(m.getName()), shapeOf(m)));
    return Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, this);
  }

  private static JsonNode shapeOf(Method method) {
    return Values.shape(Trace.JSON.constructType(method.getGenericReturnType()), 0)
        .set("throws", Trace.value(Arrays.stream(method.getExceptionTypes()).map(Class::getSimpleName).toList()));
  }

  @Override
  public Object invoke(Object self, Method method, Object[] args) throws Throwable {
    if (method.getDeclaringClass() == Object.class) {
      return method.invoke(this, args);
    }
    String name = snakeCase(method.getName());
    trace.add("call", "on", script.get("$stand_in"), "method", name, "args", Values.plain(args == null ? new Object[0] : args));
    JsonNode scripted = trace.standIns.path(script.get("$stand_in").asText());
    JsonNode returns = (scripted.path("returns").has(name) ? scripted : script).path("returns");
    JsonNode given = returns.has(name) ? returns.get(name) : NullNode.instance;
    JavaType type = Trace.JSON.constructType(method.getGenericReturnType());
    Exception error = trace.fails(script.get("$stand_in").asText(), name) ? ScriptedError.of(scripted) : null;
    if (type.hasRawClass(Completable.class)) {
      return error == null ? Completable.complete() : Completable.error(error);
    }
    if (type.hasRawClass(Maybe.class) || type.hasRawClass(Single.class)) {
      Maybe<?> maybe = error == null ? Maybe.fromCallable(() -> result(name, given, type.containedTypeOrUnknown(0))) : Maybe.error(error);
      return type.hasRawClass(Single.class) ? maybe.toSingle() : maybe;
    }
    if (error != null) {
      throw error;
    }
    return type.hasRawClass(void.class) ? null : result(name, given, type);
  }

  /** The plugin might catch the error, which would then pass for a difference. */
  private static Object result(String method, JsonNode given, JavaType type) throws Exception {
    try {
      return Values.read(given, type);
    } catch (Exception refused) {
      ScriptedError.refusal = "Java cannot make the result of " + method + ": " + Throwables.getRootCause(refused).getMessage();
      throw refused;
    }
  }

  static String snakeCase(String name) {
    return SNAKE_CASE.computeIfAbsent(name, camel -> camel.replaceAll("(?<=[a-z0-9])[A-Z]", "_$0").toLowerCase(Locale.ROOT));
  }
}
