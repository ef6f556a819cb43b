package rxadk.parity;

import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.BeanDescription;
import com.fasterxml.jackson.databind.DeserializationConfig;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.deser.ValueInstantiator;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.TextNode;
import com.google.adk.events.Event;
import com.google.adk.models.LlmResponse;
import com.google.common.base.CaseFormat;
import com.google.common.base.Defaults;
import com.google.common.primitives.Primitives;
import com.google.common.reflect.TypeToken;
import com.google.gson.internal.UnsafeAllocator;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Single;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.security.CodeSource;
import java.time.Duration;
import java.time.temporal.Temporal;
import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/** The values that a plugin keeps, gives to a stand-in or gets from one. The Python twin is _port/values.py. */
final class Values {
  private static final JsonNode OPAQUE = new TextNode("<object>");
  private static final int DEEPEST = 8;
  private static final ObjectMapper READER =
      Trace.JSON
          .copy()
          .setVisibility(PropertyAccessor.FIELD, Visibility.ANY)
          .enable(DeserializationFeature.READ_UNKNOWN_ENUM_VALUES_AS_NULL)
          .registerModule(
              new SimpleModule() {
                @Override
                public void setupModule(SetupContext context) {
                  context.addValueInstantiators(Values::instantiator);
                }
              });

  /** The start of the names of the user's classes in jars, such as "com.acme.". */
  static String ownPackages = " ";

  static JsonNode plain(Object value) {
    return plain(value, DEEPEST);
  }

  private static JsonNode plain(Object value, int depth) {
    if (depth == 0) {
      return OPAQUE;
    } else if (value instanceof Optional<?> optional) {
      return plain(optional.orElse(null), depth);
    } else if (value instanceof AtomicReference<?> reference) {
      return plain(reference.get(), depth);
    } else if (value instanceof Enum<?> constant) {
      return new TextNode(constant.name());
    } else if (value instanceof Duration duration) {
      return Trace.value(duration.getSeconds() + duration.getNano() / 1e9);
    } else if (value instanceof Event || value instanceof LlmResponse) {
      return Trace.object(value instanceof Event ? "$event" : "$response", value);
    } else if (value instanceof Object[] items) {
      return plain(Arrays.asList(items), depth);
    } else if (value instanceof Collection<?> many) {
      JsonNode items = Trace.value(many.stream().map(item -> plain(item, depth - 1)).toList());
      return many instanceof List || many instanceof Queue ? items : Trace.object("$set", items);
    } else if (value instanceof Map<?, ?> map) {
      ObjectNode entries = Trace.object();
      map.forEach((key, item) -> entries.set(keyText(plain(key, depth - 1)), plain(item, depth - 1)));
      return entries;
    } else if (value == null || isSimple(value)) {
      return Trace.value(value);
    }
    return isValueClass(value.getClass()) ? fieldsOf(value, depth) : OPAQUE;
  }

  private static String keyText(JsonNode key) {
    return key.isTextual() ? key.asText() : key.toString();
  }

  private static boolean isSimple(Object value) {
    return Primitives.isWrapperType(value.getClass())
        || value.getClass().isArray()
        || value.getClass().getName().startsWith("com.google.genai.types.")
        || List.of(CharSequence.class, Number.class, AtomicBoolean.class, Temporal.class, UUID.class, Throwable.class)
            .stream().anyMatch(type -> type.isInstance(value));
  }

  /** Fields are read, and getters are not, since a getter would count as code that a hook had run. */
  static JsonNode fieldsOf(Object value, int depth) {
    ObjectNode fields = Trace.object();
    for (Field field : fields(value.getClass())) {
      try {
        JsonNode item = field.trySetAccessible() ? plain(field.get(value), depth - 1) : OPAQUE;
        if (!item.isNull() && item != OPAQUE) {
          fields.set(CaseFormat.LOWER_UNDERSCORE.to(CaseFormat.LOWER_CAMEL, StandIn.snakeCase(field.getName())), item);
        }
      } catch (IllegalAccessException impossible) {
        throw new AssertionError(impossible);
      }
    }
    return fields;
  }

  /** A record, or a class of the user's own. */
  static boolean isValueClass(Class<?> type) {
    CodeSource source = type.getProtectionDomain().getCodeSource();
    boolean inFolder = source != null && String.valueOf(source.getLocation()).endsWith("/");
    boolean isOwn = (inFolder || type.getName().startsWith(ownPackages)) && !type.getName().startsWith("rxadk.parity.");
    return type.isRecord() || isOwn && !type.isSynthetic() && !Proxy.isProxyClass(type) && !Modifier.isAbstract(type.getModifiers());
  }

  private static List<Field> fields(Class<?> type) {
    return TypeToken.of(type).getTypes().classes().rawTypes().stream()
        .flatMap(each -> Arrays.stream(each.getDeclaredFields()))
        .filter(field -> !Modifier.isStatic(field.getModifiers()) && !field.isSynthetic())
        .toList();
  }

  static Object read(JsonNode given, JavaType type) throws Exception {
    return READER.treeToValue(given, type);
  }

  /** Lets Jackson fill in a bean that has no constructor for it to call. */
  private static ValueInstantiator instantiator(DeserializationConfig config, BeanDescription bean, ValueInstantiator usual) {
    if (usual.canInstantiate() || !isValueClass(bean.getBeanClass())) {
      return usual;
    }
    return new ValueInstantiator.Base(bean.getType()) {
      @Override
      public boolean canCreateUsingDefault() {
        return true;
      }

      @Override
      public Object createUsingDefault(DeserializationContext context) {
        try {
          return UnsafeAllocator.INSTANCE.newInstance(getValueClass());
        } catch (Exception refused) {
          throw new IllegalStateException(refused);
        }
      }
    };
  }

  /** A type as JSON, from which Python makes the same value, and the search invents others. */
  static ObjectNode shape(JavaType type, int depth) {
    Class<?> raw = type.getRawClass();
    Class<?> boxed = Primitives.wrap(raw);
    ObjectNode shape = Trace.object("class", raw.getSimpleName(), "default", Defaults.defaultValue(raw));
    if (raw == Optional.class || raw == Maybe.class || raw == Single.class) {
      return shape(type.containedTypeOrUnknown(0), depth).put("optional", raw != Single.class);
    } else if (raw == String.class || boxed == Boolean.class) {
      return shape.put("kind", raw == String.class ? "text" : "bool");
    } else if (List.of(Integer.class, Long.class, Double.class).contains(boxed)) {
      return shape.put("kind", boxed == Double.class ? "float" : "int");
    } else if (raw.isEnum()) {
      return shape.put("kind", "enum").set("names", plain(raw.getEnumConstants()));
    } else if ((raw == List.class || raw == Set.class && type.getContentType().hasRawClass(String.class)) && depth < 4) {
      return shape.put("kind", "list").set("of", shape(type.getContentType(), depth + 1));
    } else if (isValueClass(raw) && depth < 4) {
      ObjectNode fields = shape.put("kind", "object").putObject("fields");
      fields(raw).forEach(f -> fields.set(f.getName(), shape(READER.constructType(f.getGenericType()), depth + 1)));
      return shape;
    } else if (type.isContainerType() && depth < 4) {
      shape.set("of", shape(type.getContentType(), depth + 1));
      shape.set("key", type.isMapLikeType() ? shape(type.getKeyType(), depth + 1) : null);
    }
    return shape.put("kind", "other");
  }
}
