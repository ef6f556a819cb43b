from tests.support.certificates import one_certificate, one_certificate_file  # noqa: F401
from tests.support.command import rxadk  # noqa: F401
