package rxadk.parity;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.deser.DeserializationProblemHandler;
import com.fasterxml.jackson.databind.deser.ValueInstantiator;
import com.google.adk.plugins.Plugin;
import com.google.common.reflect.TypeToken;
import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Type;
import java.time.Clock;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/** Makes the plugin under test from {"class": ..., "factory": ..., "args": [...], "fields": {...}}. */
final class PluginMaker {
  /** The JSON and the type of each argument and field of the plugin that was last made. */
  private static final List<Map.Entry<JsonNode, JavaType>> GIVEN = new ArrayList<>();

  static Plugin create(JsonNode spec, Trace trace) {
    String name = spec.get("class").asText();
    Values.ownPackages = name.matches("(?!com\\.google\\.)(\\w+\\.){2}.*") ? name.replaceAll("^((\\w+\\.){2}).*", "$1") : " ";
    try {
      List<Executable> makers = makers(Class.forName(name), spec.get("factory").asText());
      for (Executable maker : makers) {
        GIVEN.clear();
        Object[] args = convert(spec.get("args"), maker, trace);
        if (args != null) {
          maker.setAccessible(true);
          Object made = maker instanceof Method factory ? factory.invoke(null, args) : ((Constructor<?>) maker).newInstance(args);
          return inject(asPlugin(made), spec.get("fields"), trace);
        }
      }
      return refuse("The arguments " + spec.get("args") + " fit none of " + makers + ". "
          + (spec.get("args").findValue("$stand_in") == null
              ? "Pass them with --java-args."
              : "A stand-in fits only an interface. For a class, name a static factory in --java."));
    } catch (ClassNotFoundException missing) {
      return refuse("There is no class " + name + ". Give its full name, and its jar or folder with --classpath.");
    } catch (InvocationTargetException thrown) {
      return refuse("Making " + name + " threw " + thrown.getCause());
    } catch (ReflectiveOperationException | LinkageError failed) {
      return refuse("Cannot make " + name + ": " + failed + ". Is all that it needs on --classpath?");
    }
  }

  static List<List<JsonNode>> arguments() {
    return GIVEN.stream().map(each -> List.of(each.getKey(), Values.shape(each.getValue(), 0))).toList();
  }

  /** The hooks that a plugin's class overrides. */
  static List<Method> hooks(Class<?> plugin) {
    return Arrays.stream(plugin.getMethods())
        .filter(method -> method.getDeclaringClass() != Plugin.class && method.getReturnType() != String.class)
        .filter(method -> Arrays.stream(Plugin.class.getMethods()).anyMatch(hook -> overrides(method, hook)))
        .toList();
  }

  private static boolean overrides(Method method, Method hook) {
    return method.getName().equals(hook.getName()) && Arrays.equals(method.getParameterTypes(), hook.getParameterTypes());
  }

  private static List<Executable> makers(Class<?> type, String factory) {
    Stream<Executable> makers =
        factory.isEmpty()
            ? Arrays.stream(type.getDeclaredConstructors())
            : Arrays.<Executable>stream(type.getDeclaredMethods())
                .filter(m -> m.getName().equals(factory) && Modifier.isStatic(m.getModifiers()));
    // Reflection lists overloads in no fixed order.
    List<Executable> sorted = makers.sorted(Comparator.comparing(Executable::toString).reversed()).toList();
    if (sorted.isEmpty()) {
      refuse(type.getName() + " has no " + (factory.isEmpty() ? "constructor." : "static method " + factory + "."));
    }
    return sorted;
  }

  /** The arguments as the parameters' types, or null if they do not fit. */
  private static Object[] convert(JsonNode given, Executable maker, Trace trace) {
    if (given.size() != maker.getParameterCount()) {
      return null;
    }
    Object[] args = new Object[given.size()];
    try {
      for (int i = 0; i < args.length; i++) {
        args[i] = convert(given.get(i), maker.getParameters()[i].getParameterizedType(), trace);
      }
      return args;
    } catch (IOException unfit) {
      return null;
    }
  }

  private static Object convert(JsonNode given, Type wanted, Trace trace) throws IOException {
    JavaType type = Trace.JSON.constructType(wanted);
    if (given.asText().equals("$clock") && type.isTypeOrSuperTypeOf(Clock.class)) {
      return new ScriptedClock(ZoneOffset.UTC);
    } else if (given.has("$stand_in") && type.isInterface()) {
      return new StandIn(given, trace).as(type.getRawClass());
    }
    GIVEN.add(Map.entry(given, type));
    List<JsonNode> unmade = given.findParents("$stand_in");
    DeserializationProblemHandler standIns = new DeserializationProblemHandler() {
      @Override
      public Object handleMissingInstantiator(DeserializationContext context, Class<?> inner, ValueInstantiator none, JsonParser json, String why)
          throws IOException {
        JsonNode script = context.readTree(json);
        return inner.isInterface() && unmade.remove(script) ? new StandIn(script, trace).as(inner) : NOT_HANDLED;
      }
    };
    Object value = Trace.JSON.reader().without(DeserializationFeature.ACCEPT_FLOAT_AS_INT).withHandler(standIns).forType(type).readValue(given);
    if (!unmade.isEmpty()) {
      throw new IOException("A stand-in fits only an interface.");
    }
    return value;
  }

  /** Sets the fields, and then runs any method marked PostConstruct, as Spring would. */
  private static Plugin inject(Plugin plugin, JsonNode given, Trace trace) throws ReflectiveOperationException {
    Set<? extends Class<?>> classes = TypeToken.of(plugin.getClass()).getTypes().classes().rawTypes();
    for (Map.Entry<String, JsonNode> entry : given.properties()) {
      List<Field> fields = classes.stream().flatMap(type -> Arrays.stream(type.getDeclaredFields())).toList();
      Field field = fields.stream().filter(each -> each.getName().equals(entry.getKey())).findFirst().orElse(null);
      if (field == null) {
        return refuse("The plugin has no field " + entry.getKey() + ". It has " + fields.stream().map(Field::getName).filter(n -> !n.contains("$")).toList() + ".");
      }
      try {
        field.setAccessible(true);
        field.set(plugin, convert(entry.getValue(), field.getGenericType(), trace));
      } catch (IOException unfit) {
        return refuse(entry.getValue() + " does not fit " + field + ": " + unfit.getMessage());
      }
    }
    for (Method method : classes.stream().flatMap(type -> Arrays.stream(type.getDeclaredMethods())).toList()) {
      if (Arrays.stream(method.getAnnotations()).anyMatch(mark -> mark.annotationType().getSimpleName().equals("PostConstruct"))) {
        method.setAccessible(true);
        method.invoke(plugin);
      }
    }
    return plugin;
  }

  private static Plugin asPlugin(Object made) {
    return made instanceof Plugin plugin ? plugin : refuse(made + " is not a " + Plugin.class.getName() + ".");
  }

  /** Exit status 2 tells the caller that the last line is a message for the user. */
  private static Plugin refuse(String message) {
    System.err.println(message.replace('\n', ' '));
    System.exit(2);
    return null;
  }
}
