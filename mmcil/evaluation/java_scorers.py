"""The two Java programs that pycocoevalcap ships, started so that they cannot hang or shift lines.

Its own tokenizer wrapper writes into its package folder, which may be read-only.
"""

import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pycocoevalcap.meteor import meteor
from pycocoevalcap.tokenizer import ptbtokenizer

from mmcil.errors import UserError

# In another locale METEOR reads and writes decimal commas, and `I` may not lower to `i`.
_JAVA = ('java', '-Dfile.encoding=UTF-8', '-Duser.language=en', '-Duser.country=US')
_ADVICE = (
    'Install a Java runtime, as with `apt install default-jre-headless`. Or do without, at '
    'slightly other scores: `test_evaluator.tokenizer=plain test_evaluator.meteor=False`.'
)
_TOKENIZER_SECONDS = 600


def require_java() -> None:
    if shutil.which('java') is None:
        raise UserError(
            f'The PTB tokenizer and METEOR need `java`, which is not on PATH. {_ADVICE}'
        )
    ptb_tokenize(['a trial'])


def ptb_tokenize(captions: Sequence[str]) -> list[str]:
    """As COCO's evaluation does. Each caption must be one line."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    program = ['-cp', str(jar), 'edu.stanford.nlp.process.PTBTokenizer']
    try:
        done = subprocess.run(
            [*_JAVA, *program, '-preserveLines', '-lowerCase'],
            input=''.join(f'{caption}\n' for caption in captions).encode(),
            capture_output=True,
            timeout=_TOKENIZER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f'Java did not run the PTB tokenizer: {error}. {_ADVICE}') from error
    lines = done.stdout.decode(errors='replace').removesuffix('\n').split('\n')
    if done.returncode or not done.stdout or len(lines) != len(captions):
        said = ' '.join((done.stderr or done.stdout).decode(errors='replace').split())[:300]
        raise UserError(
            f'Java did not return {len(captions):,} line(s) from the PTB tokenizer. '
            f'It said: {said!r}. {_ADVICE}'
        )
    dropped = set(ptbtokenizer.PUNCTUATIONS)
    return [' '.join(word for word in line.split() if word not in dropped) for line in lines]


def meteor_score(references: Mapping[int, list[str]], guesses: Mapping[int, list[str]]) -> float:
    """The first call starts METEOR, which takes seconds and 1 GB. Later ones reuse it."""
    try:
        return _meteor().compute_score(references, guesses)[0]
    except BaseException as error:
        # Its answers would now belong to earlier questions.
        _meteor.cache_clear()
        if isinstance(error, OSError | ValueError):
            raise UserError(f'METEOR stopped. It needs 2 GB of memory. {_ADVICE}') from error
        raise


class _Meteor(meteor.Meteor):
    def __init__(self) -> None:
        jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
        # The stock lock stays taken after an error, and the stock destructor then waits for it.
        self.lock = threading.RLock()
        self.meteor_p = subprocess.Popen(
            [*_JAVA, '-Xmx2G', '-jar', str(jar), '-', '-', '-stdio', '-l', 'en', '-norm'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A pipe that nobody reads would fill up, and block it.
            stderr=subprocess.DEVNULL,
        )

    def __del__(self) -> None:
        if process := getattr(self, 'meteor_p', None):
            process.kill()
            process.communicate()


@cache
def _meteor() -> _Meteor:
    return _Meteor()
