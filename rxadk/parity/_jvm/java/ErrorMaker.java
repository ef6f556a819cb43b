package rxadk.parity;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.lang.reflect.Constructor;
import java.lang.reflect.Parameter;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;

/** A constructor of an error. JSON gives its arguments but for the cause, which a port sets with `raise from`. */
record ErrorMaker(Constructor<?> constructor) {
  /** The widest first, since it can set the most. Of two that are as wide, the one that takes no cause. */
  static List<ErrorMaker> of(Class<?> type) {
    return Arrays.stream(type.getDeclaredConstructors())
        .filter(each -> !each.isSynthetic() && each.trySetAccessible())
        .map(ErrorMaker::new)
        .filter(each -> !each.takes().isEmpty() || each.constructor.getParameterCount() == 0)
        .sorted(Comparator.comparing((ErrorMaker each) -> -each.takes().size())
            .thenComparing(each -> each.constructor.getParameterCount())
            .thenComparing(ErrorMaker::toString))
        .toList();
  }

  private static boolean isCause(Parameter parameter) {
    return Throwable.class.isAssignableFrom(parameter.getType());
  }

  private List<JavaType> takes() {
    return Arrays.stream(constructor.getParameters())
        .filter(each -> !isCause(each))
        .map(each -> Trace.JSON.constructType(each.getParameterizedType()))
        .toList();
  }

  Exception make(JsonNode given, Exception cause) throws Exception {
    if (given.size() != takes().size()) {
      throw new IllegalArgumentException("it takes " + takes().size() + " arguments");
    }
    Iterator<JsonNode> values = given.iterator();
    Iterator<JavaType> types = takes().iterator();
    Object[] args = new Object[constructor.getParameterCount()];
    for (int i = 0; i < args.length; i++) {
      args[i] = isCause(constructor.getParameters()[i]) ? cause : read(values.next(), types.next());
    }
    return (Exception) constructor.newInstance(args);
  }

  private static Object read(JsonNode given, JavaType type) throws Exception {
    Object value = Values.read(given, type);
    if (value == null && !given.isNull()) {
      throw new IllegalArgumentException(given + " is no " + type.getRawClass().getSimpleName());
    }
    return value;
  }

  /** Whether its one argument becomes the message. */
  boolean takesAMessage() {
    try {
      return constructor.getParameterCount() == 1 && constructor.getParameterTypes()[0] == String.class
          && "message".equals(((Exception) constructor.newInstance("message")).getMessage());
    } catch (ReflectiveOperationException refused) {
      return false;
    }
  }

  /** The shapes of its arguments, and the fields that a sample of them gives. Null if it refuses the sample. */
  JsonNode describe() {
    List<JsonNode> shapes = takes().stream().<JsonNode>map(type -> Values.shape(type, 0)).toList();
    ArrayNode sample = Trace.JSON.createArrayNode();
    for (JsonNode shape : shapes) {
      switch (shape.get("kind").asText()) {
        case "text" -> sample.add("text" + sample.size());
        case "int", "float" -> sample.add(400 + sample.size());
        case "bool" -> sample.add(sample.size() % 2 == 0);
        case "enum" -> sample.add(shape.get("names").get(0));
        case "list" -> sample.addArray();
        default -> sample.addNull();
      }
    }
    try {
      JsonNode fields = Values.fieldsOf(make(sample, null), 2);
      return Trace.object("signature", toString(), "takes", shapes, "sample", sample, "fields", fields);
    } catch (Exception refused) {
      return null;
    }
  }

  @Override
  public String toString() {
    return constructor.toString();
  }
}
