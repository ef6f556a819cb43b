from rxadk.rx._rxpy.methods import Inherited


def own_methods(kind):
    """The public methods that we write, and do not take from RxPY as they are."""
    public = {name for name in dir(kind) if name[0] != "_" and callable(getattr(kind, name))}
    taken = {name for name in public if getattr(kind, name) is getattr(Inherited, name, None)}
    return public - taken
