"""An import-linter contract: other packages import a package's `__init__` or `internal`, and nothing deeper."""

import grimp
from importlinter import Contract, ContractCheck, output


def is_allowed(importer, imported):
    _, package, *inside = (*imported.split("."), "")
    is_door = inside in ([], [""], ["internal", ""]) or package == "examples"  # Each example is public.
    return is_door or importer.split(".")[1:2] == [package]


class Doors(Contract):
    def check(self, graph, verbose):
        # Its own graph, since the rule covers imports for types too.
        whole = grimp.build_graph("rxadk", cache_dir=None)
        broken = [
            f"{importer} -> {imported}"
            for importer in sorted(whole.modules)
            for imported in sorted(whole.find_modules_directly_imported_by(importer))
            if not is_allowed(importer, imported)
        ]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check):
        for line in check.metadata["broken"]:
            output.print_error(f"{line}. Export the name from that package's internal.py.", bold=False)
