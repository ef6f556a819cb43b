import sys


def forget_modules_in(folder):
    """The next command or test may have another module of the same name."""
    for name, module in list(sys.modules.items()):
        facts = getattr(module, "__dict__", {})
        if str(folder) in str(facts.get("__file__") or facts.get("__spec__")):
            del sys.modules[name]
