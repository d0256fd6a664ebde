import subprocess
import sys

WITHOUT_ARROW = ["arrays", "images.sets", "text.conll", "text.copies", "text.subword_vocabulary"]


def test_readers_of_other_data_than_tables_do_not_load_arrow():
    imports = "".join(f"import funcnet.data.{name}\n" for name in WITHOUT_ARROW)
    subprocess.run(
        [sys.executable, "-c", f"{imports}import sys\nassert 'pyarrow' not in sys.modules"], check=True
    )
