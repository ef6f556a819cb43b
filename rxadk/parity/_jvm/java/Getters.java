package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.plugins.Plugin;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** The public methods that tell what a plugin keeps. The Python twin is _port/getters.py. */
final class Getters {
  private static final Pattern CHANGES_IT =
      Pattern.compile("(set|add|put|remove|delete|clear|reset|purge|register|start|stop|send|flush|create|next)([A-Z].*)?");
  private static final Pattern NO_VALUE = Pattern.compile("void|io\\.reactivex\\..*|.*(Future|CompletionStage|Builder)");

  /** By name in snake_case. A getter takes nothing, or one string. */
  static Map<String, Method> of(Class<?> plugin) {
    Map<String, Method> getters = new TreeMap<>();
    for (Method method : plugin.getMethods()) {
      if (isGetter(method)) {
        getters.merge(StandIn.snakeCase(method.getName()), method, (a, b) -> a.getParameterCount() == 0 ? a : b);
      }
    }
    return getters;
  }

  private static boolean isGetter(Method method) {
    return (method.getParameterCount() == 0 || List.of(method.getParameterTypes()).equals(List.of(String.class)))
        && !Modifier.isStatic(method.getModifiers())
        && !List.of("getName", "getClass", "getPlugins", "getPlugin", "toString", "hashCode").contains(method.getName())
        && !CHANGES_IT.matcher(method.getName()).matches()
        && !NO_VALUE.matcher(method.getReturnType().getName()).matches()
        && !Plugin.class.isAssignableFrom(method.getReturnType());
  }

  /** One that takes a string is asked about each of the hook call's `ids`. */
  static JsonNode read(Plugin plugin, Method getter, ObjectNode ids) {
    if (getter.getParameterCount() == 0) {
      return call(plugin, getter);
    }
    ObjectNode values = Trace.object();
    ids.properties().stream()
        .filter(id -> id.getValue().isTextual())
        .forEach(id -> values.set(id.getKey(), call(plugin, getter, id.getValue().asText())));
    return values;
  }

  private static JsonNode call(Plugin plugin, Method getter, Object... args) {
    try {
      getter.setAccessible(true); // Its class may not be public.
      return Values.plain(getter.invoke(plugin, args));
    } catch (ReflectiveOperationException thrown) {
      return Trace.value("<raises>");
    }
  }
}
