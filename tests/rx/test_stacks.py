import gc
import threading

from rxadk.rx.internal import stack_of


def test_no_finalizer_runs_while_another_threads_stack_is_read():
    """On Python 3.11 it would let that thread free the frame that is being read."""
    has_dived, is_over = threading.Event(), threading.Event()

    def dive(depth):
        return dive(depth - 1) if depth else has_dived.set() or is_over.wait()

    thread = threading.Thread(target=dive, args=(100,))
    thread.start()
    has_dived.wait()
    collections, usual = [], gc.get_threshold()
    gc.callbacks.append(lambda *_: collections.append(1))
    gc.set_threshold(5)
    try:
        frames = stack_of(thread)
        count = len(collections)
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.pop()
        is_over.set()
        thread.join()
    assert [each.f_code.co_name for each in frames].count("dive") == 101
    assert count <= 6 and gc.isenabled()  # A few round the walk, which alone would start twenty.
    assert stack_of(thread) == []
