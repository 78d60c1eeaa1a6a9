"""How an action becomes something that a wheel can carry."""

from wheelguard.actions.action import Cost, ErrorContext
from wheelguard.actions.imports import ImportFirst
from wheelguard.actions.packages import RepairWheel
from wheelguard.actions.process import ExportVariable
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site

CORE = Dist("core", "1.0", "/site", ("core/__init__.py", "core/lib.so"))
CONTEXT = ErrorContext(Site([CORE]), parties=[CORE], imports=("wrapper", "other"))


def test_an_order_goes_to_the_package_at_fault_before_its_wrapper():
    direct, indirect = ImportFirst(("other", "wrapper")).wheel_fixes(CONTEXT)

    assert (direct.advice, direct.cost) == ("import other before core", Cost.IMPORTS_A_PACKAGE)
    assert [(hook.first, hook.module) for hook in direct.hooks] == [("other", "core")]
    assert indirect.advice == "import other before wrapper, only where wrapper is imported"
    assert indirect.cost is Cost.GUARDS_ONE_IMPORTER


def test_no_wheel_carries_a_variable_or_repairs_what_no_wheel_installed():
    assert ExportVariable("set it", "A", "1").wheel_fixes(CONTEXT) == []
    assert RepairWheel("unlisted").wheel_fixes(CONTEXT) == []
    assert [fix.repaired for fix in RepairWheel("core").wheel_fixes(CONTEXT)] == ["core"]
