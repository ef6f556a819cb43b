package rxadk.parity;

import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.InsnNode;
import org.objectweb.asm.tree.LdcInsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;

/** Notes which texts the plugin compares, looks up, measures and parses. _search/hints.py builds on them. */
public final class Operands {
  private static final Set<String> OF_TWO =
      Set.of("equals", "equalsIgnoreCase", "contains", "startsWith", "endsWith", "indexOf", "matches", "matcher",
          "get", "containsKey", "split");
  private static final Set<String> OF_THREE = Set.of("getOrDefault", "replace", "replaceAll", "replaceFirst");
  private static final Set<String> OF_ONE =
      Set.of("length", "isBlank", "trim", "strip", "parseInt", "parseLong", "parseDouble");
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
          method.instructions.insertBefore(call, noting(call));
        }
      }
    }
    ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    type.accept(writer);
    return writer.toByteArray();
  }

  private static InsnList noting(MethodInsnNode call) {
    InsnList code = new InsnList();
    List<Type> arguments = List.of(Type.getArgumentTypes(call.desc));
    int operands = arguments.size() + (call.getOpcode() == Opcodes.INVOKESTATIC ? 0 : 1);
    if (arguments.stream().anyMatch(argument -> argument.getSort() != Type.OBJECT)) {
      return code;
    } else if (operands == 1 && OF_ONE.contains(call.name)) {
      code.add(new InsnNode(Opcodes.DUP));
      code.add(new LdcInsnNode(call.name + "()"));
    } else if (operands == 2 && OF_TWO.contains(call.name)) {
      code.add(new InsnNode(Opcodes.DUP2));
    } else if (operands == 3 && OF_THREE.contains(call.name)) {
      IntStream.of(Opcodes.DUP_X2, Opcodes.POP, Opcodes.DUP2_X1).forEach(each -> code.add(new InsnNode(each)));
    } else {
      return code;
    }
    String twoObjects = "(Ljava/lang/Object;Ljava/lang/Object;)V";
    code.add(new MethodInsnNode(Opcodes.INVOKESTATIC, "rxadk/parity/Operands", "note", twoObjects, false));
    return code;
  }

  /** A collection, a map's keys and a pattern count as the texts that they hold. */
  public static void note(Object left, Object right) {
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
