package rxadk.parity;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.BeanDescription;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationConfig;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.ser.Serializers;
import com.google.common.collect.Maps;
import java.io.IOException;
import java.lang.reflect.Modifier;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Predicate;

/** The classes that the plugin makes, tests for or catches, and of which the port has a twin. */
final class Twins {
  private static final String MARK = "$object";
  private static final Map<String, Class<?>> ERRORS = new TreeMap<>();
  private static final Map<String, Class<?>> OBJECTS = new TreeMap<>();
  private static final Map<String, JsonNode> SHAPES = new TreeMap<>();

  private static JsonNode settings;
  private static Map<String, Class<?>> objects = Map.of();
  private static ObjectMapper marking;

  static void notice(String internalName) {
    try {
      Class<?> type = Class.forName(internalName.replace('/', '.'), false, Twins.class.getClassLoader());
      if (Exception.class.isAssignableFrom(type) && !Modifier.isAbstract(type.getModifiers())) {
        ERRORS.put(type.getSimpleName(), type);
      } else if (!type.isEnum() && !OBJECTS.containsValue(type) && Values.isValueClass(type)) {
        SHAPES.put(type.getSimpleName(), Values.shape(Trace.JSON.constructType(type), 0));
        OBJECTS.put(type.getSimpleName(), type);
      }
    } catch (ReflectiveOperationException | LinkageError | RuntimeException cannotBeMade) {
      // No scenario will hold one.
    }
  }

  /** The constructor that takes this error's message, or null unless the port has its twin. */
  static ErrorMaker withMessage(String name) {
    return settings.get("errors").has(name) ? maker(name, ErrorMaker::takesAMessage) : null;
  }

  /** The constructor that takes this error's other arguments, or null unless the port has its twin. */
  static ErrorMaker withArguments(String name) {
    JsonNode chosen = settings.get("constructors").get(name);
    return chosen == null ? null : maker(name, each -> each.toString().equals(chosen.get("signature").asText()));
  }

  private static ErrorMaker maker(String name, Predicate<ErrorMaker> wanted) {
    return ErrorMaker.of(ERRORS.get(name)).stream().filter(wanted).findFirst().orElse(null);
  }

  /** Each error's constructors, and each object's shape. */
  static ObjectNode survey() {
    return Trace.object("errors", Maps.transformValues(ERRORS, Twins::describe), "objects", SHAPES);
  }

  private static JsonNode describe(Class<?> error) {
    List<ErrorMaker> makers = ErrorMaker.of(error);
    return Trace.object(
        "unchecked", RuntimeException.class.isAssignableFrom(error),
        "takes_a_message", makers.stream().anyMatch(ErrorMaker::takesAMessage),
        "constructors", makers.stream().filter(each -> !each.takesAMessage()).map(ErrorMaker::describe).filter(Objects::nonNull).toList());
  }

  /** `settings` are those of _port/settings.py. */
  static void choose(JsonNode settings) {
    Twins.settings = settings;
    objects = Maps.filterKeys(OBJECTS, settings.get("objects")::has);
  }

  /** A scenario's value, or the object that it stands for. */
  static Object read(Object value) {
    if (!(value instanceof Map<?, ?> fields && fields.get(MARK) instanceof String name)) {
      return value;
    }
    if (name.equals("NaN")) { // JSON has no such number.
      return Double.NaN;
    }
    fields.remove(MARK);
    try {
      return Values.read(Trace.value(fields), Trace.JSON.constructType(objects.get(name)));
    } catch (Exception unfit) {
      return fields;
    }
  }

  /** State as JSON, in which each such object has its fields and its class's name. */
  static JsonNode state(Object state) {
    if (objects.isEmpty()) {
      return Trace.value(state);
    }
    if (marking == null) {
      marking = Trace.JSON.copy();
      marking.setSerializerFactory(marking.getSerializerFactory().withAdditionalSerializers(new Marker()));
    }
    try {
      return marking.valueToTree(state);
    } catch (IllegalArgumentException notJson) {
      return Trace.value(state);
    }
  }

  private static final class Marker extends Serializers.Base {
    @Override
    public JsonSerializer<?> findSerializer(SerializationConfig config, JavaType type, BeanDescription bean) {
      return !objects.containsValue(type.getRawClass()) ? null : new JsonSerializer<Object>() {
        @Override
        public void serialize(Object value, JsonGenerator out, SerializerProvider unused) throws IOException {
          JsonNode plain = Values.plain(value);
          out.writeTree(plain instanceof ObjectNode fields ? fields.put(MARK, value.getClass().getSimpleName()) : plain);
        }
      };
    }
  }
}
