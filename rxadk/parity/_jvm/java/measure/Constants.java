package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.objectweb.asm.Handle;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.IntInsnNode;
import org.objectweb.asm.tree.InvokeDynamicInsnNode;
import org.objectweb.asm.tree.LdcInsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;
import org.objectweb.asm.tree.TypeInsnNode;

/** The strings and numbers in a class, in order, each with a guess at its use. _search/constants.py reads them. */
final class Constants {
  private static final Set<String> LOOKUPS = Set.of("get", "getOrDefault", "containsKey", "remove", "path", "has");

  static List<JsonNode> in(ClassNode type) {
    List<JsonNode> found = new ArrayList<>();
    for (MethodNode method : type.methods) {
      method.tryCatchBlocks.stream().filter(block -> block.type != null).forEach(block -> {
        Twins.notice(block.type);
        found.add(constant(block.type, "class"));
      });
      for (AbstractInsnNode step : method.instructions) {
        if (step instanceof TypeInsnNode use) {
          Twins.notice(use.desc);
        } else if (step instanceof LdcInsnNode load && load.cst instanceof Type literal) {
          Twins.notice(literal.getInternalName());
          found.add(constant(literal.getInternalName().endsWith("Exception") ? literal.getInternalName() : "", "class"));
        }
        if (step instanceof LdcInsnNode load && (load.cst instanceof String || load.cst instanceof Number)) {
          found.add(constant(load.cst, use(step)));
        } else if (step instanceof TypeInsnNode test && (test.getOpcode() == Opcodes.INSTANCEOF || test.getOpcode() == Opcodes.CHECKCAST)) {
          found.add(constant(test.desc.equals(type.name) ? "" : test.desc, "class")); // Every equals() tests for its own.
        } else if (step instanceof MethodInsnNode call && call.owner.matches("(com/google|io/reactivex|java/lang/Character|java/text).*")) {
          found.add(constant(call.name, "member"));
        } else if (step instanceof InvokeDynamicInsnNode lambda && lambda.bsmArgs.length > 1 && lambda.bsmArgs[1] instanceof Handle to) {
          found.add(constant(to.getName(), "member"));
        } else if (step instanceof InvokeDynamicInsnNode join && join.name.equals("makeConcatWithConstants")) {
          for (String piece : join.bsmArgs[0].toString().split("[\u0001\u0002]")) {
            found.add(constant(piece, "output"));
          }
        } else if (smallInt(step) != null && !isForArray(step)) {
          found.add(constant(smallInt(step), "value"));
        }
      }
    }
    return found;
  }

  private static JsonNode constant(Object value, String use) {
    return Trace.object("value", value, "use", use);
  }

  /** From the first call that follows the constant. */
  private static String use(AbstractInsnNode step) {
    AbstractInsnNode next = step.getNext();
    for (int ahead = 0; next != null && ahead < 6; ahead++, next = next.getNext()) {
      if (next instanceof MethodInsnNode call && !call.name.equals("valueOf")) {
        boolean isOutput = call.owner.startsWith("org/slf4j/") || call.owner.startsWith("io/micrometer/");
        return isOutput ? "output" : LOOKUPS.contains(call.name) ? "key" : "value";
      }
    }
    return "value";
  }

  private static Integer smallInt(AbstractInsnNode step) {
    int code = step.getOpcode();
    if (code >= Opcodes.ICONST_2 && code <= Opcodes.ICONST_5) {
      return code - Opcodes.ICONST_0;
    }
    return step instanceof IntInsnNode push && code != Opcodes.NEWARRAY ? push.operand : null;
  }

  /** The length of an array, or an index in its initialiser, as varargs make them. */
  private static boolean isForArray(AbstractInsnNode step) {
    return step.getNext().getOpcode() == Opcodes.ANEWARRAY
        || step.getPrevious() != null && step.getPrevious().getOpcode() == Opcodes.DUP;
  }
}
