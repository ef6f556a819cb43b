package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.*;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.*;

/** Notes which texts the plugin compares, looks up, measures and parses. _search/hints.py builds on them. */
public final class Operands {
  private static final Set<String> OF_TWO =
      Set.of("equals", "equalsIgnoreCase", "contains", "startsWith", "endsWith", "indexOf", "matches", "matcher",
          "split");
  private static final Set<String> LOOKUPS = Set.of("get", "getOrDefault", "containsKey", "path", "has", "hasNonNull");
  private static final Set<String> OF_THREE = Set.of("getOrDefault", "replace", "replaceAll", "replaceFirst");
  private static final Set<String> OF_ONE =
      Set.of("length", "isBlank", "isEmpty", "trim", "strip", "parseInt", "parseLong", "parseDouble");
  private static final int MOST_PAIRS = 500;
  private static final int MOST_MEMBERS = 100;
  private static final int LONGEST_TEXT = 1000;

  private static final Set<List<String>> PAIRS = new LinkedHashSet<>();

  /** The class, with a call of {@link #note} before each of those calls. The stack is left as it was. */
  static byte[] watch(byte[] bytes) {
    ClassNode type = OwnCode.parse(bytes);
    for (MethodNode method : type.methods) {
      for (AbstractInsnNode step : method.instructions.toArray()) {
        if (step instanceof MethodInsnNode call && !method.name.startsWith("$jacoco")) {
          method.instructions.insertBefore(call, noting(call, method));
        }
      }
    }
    ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    type.accept(writer);
    return writer.toByteArray();
  }

  private static InsnList noting(MethodInsnNode call, MethodNode method) {
    InsnList code = new InsnList();
    List<Type> arguments = List.of(Type.getArgumentTypes(call.desc));
    int operands = arguments.size() + (call.getOpcode() == Opcodes.INVOKESTATIC ? 0 : 1);
    if (arguments.stream().anyMatch(argument -> argument.getSort() != Type.OBJECT)) {
      return code;
    } else if (operands == 1) {
      for (Object wanted : wantedBy(call, method)) {
        code.add(new InsnNode(Opcodes.DUP));
        code.add(new LdcInsnNode(wanted));
        code.add(calling("note"));
      }
      return code;
    } else if (operands == 2 && (OF_TWO.contains(call.name) || LOOKUPS.contains(call.name))) {
      code.add(new InsnNode(Opcodes.DUP2));
    } else if (operands == 3 && OF_THREE.contains(call.name)) {
      IntStream.of(Opcodes.DUP_X2, Opcodes.POP, Opcodes.DUP2_X1).forEach(each -> code.add(new InsnNode(each)));
    } else {
      return code;
    }
    code.add(calling(LOOKUPS.contains(call.name) ? "noteKey" : "note"));
    return code;
  }

  private static MethodInsnNode calling(String name) {
    return new MethodInsnNode(Opcodes.INVOKESTATIC, "rxadk/parity/Operands", name, "(Ljava/lang/Object;Ljava/lang/Object;)V", false);
  }

  /** A switch on a text compares only hashes until one fits, and an enum's `valueOf` compares in the JDK. */
  private static List<?> wantedBy(MethodInsnNode call, MethodNode method) {
    if (call.name.equals("hashCode") && call.getNext() instanceof LookupSwitchInsnNode cases) {
      return texts(method).filter(text -> cases.keys.contains(text.hashCode())).toList();
    } else if (call.name.equals("valueOf") && call.desc.equals("(Ljava/lang/String;)L" + call.owner + ";")) {
      return List.of(Type.getObjectType(call.owner));
    }
    boolean isOfAText = !call.name.equals("isEmpty") || call.owner.equals("java/lang/String");
    return OF_ONE.contains(call.name) && isOfAText ? List.of(call.name + "()") : List.of();
  }

  private static Stream<Object> texts(MethodNode method) {
    return Arrays.stream(method.instructions.toArray()).map(step -> step instanceof LdcInsnNode load ? load.cst : null).filter(String.class::isInstance);
  }

  /** A key is noted even if the map is empty. */
  public static void noteKey(Object holder, Object key) {
    note(holder, key);
    note(key, "get()");
  }

  /** A collection, a map's keys and a pattern count as the texts that they hold. */
  public static void note(Object left, Object right) {
    if (right instanceof Class<?> type && type.isEnum()) {
      Arrays.stream(type.getEnumConstants()).forEach(constant -> note(left, ((Enum<?>) constant).name()));
    }
    if (!(right instanceof String text)) {
      return;
    }
    try {
      for (Object member : members(left)) {
        if (member instanceof String other && Math.max(text.length(), other.length()) <= LONGEST_TEXT) {
          add(List.of(other, text));
        }
      }
    } catch (RuntimeException changedMeanwhile) {
      // Watching must not make the plugin fail.
    }
  }

  private static Object[] members(Object holder) {
    if (holder instanceof JsonNode node) {
      return node.properties().stream().map(Map.Entry::getKey).toArray();
    }
    // Reading a collection of the plugin's own class would run its code, and count as reaching it.
    if (holder == null || !holder.getClass().getName().matches("(java|com\\.google)\\..*")) {
      return new Object[0];
    }
    Object held = holder instanceof Map<?, ?> map ? map.keySet() : holder;
    if (held instanceof Collection<?> many) {
      // Sorted, because Set.of has another order in each JVM, and a seed must repeat its search.
      return many.size() > MOST_MEMBERS ? new Object[0] : many.stream().filter(String.class::isInstance).sorted().toArray();
    }
    return new Object[] {held instanceof Pattern pattern ? pattern.pattern() : held};
  }

  private static synchronized void add(List<String> pair) {
    if (PAIRS.size() < MOST_PAIRS) {
      PAIRS.add(pair);
    }
  }

  static synchronized List<List<String>> take() {
    List<List<String>> taken = List.copyOf(PAIRS);
    PAIRS.clear();
    return taken;
  }
}
