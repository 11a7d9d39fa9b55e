from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.structures import BaseDataElement
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from mmcil.datasets.formats.caption_text import clean_caption, split_words, without_accents
from mmcil.errors import UserError, require_choice
from mmcil.evaluation.base import TaskMetric
from mmcil.evaluation.java_scorers import meteor_score, ptb_tokenize, require_java
from mmcil.registry import METRICS
from mmcil.structures import Task

_Corpus = dict[int, list[str]]


@METRICS.register_module()
class CaptionMetrics(TaskMetric):
    """BLEU-4, METEOR, ROUGE-L and CIDEr from pycocoevalcap, times 100, and MCF-VC's Eq. 13.

    References are scored whole. CIDEr weighs words by how rare they are among the videos that
    are scored, so one video alone scores 0, and the pooled score is not the tasks' mean.

    Args:
        tokenizer: ``'ptb'`` is COCO's, and needs Java. ``'plain'`` splits words as training
            does. ``'none'`` is for text that is tokenised already.
        meteor: Whether to give METEOR, which needs Java.
    """

    def __init__(self, tokenizer: str = 'ptb', meteor: bool = True) -> None:
        # --cfg-options reads `none` as None.
        self.tokenizer = tokenizer or 'none'
        require_choice('tokenizer', self.tokenizer, 'ptb', 'plain', 'none')
        require_choice('meteor', meteor, True, False)
        self.meteor = meteor
        self._tokenized: dict[str, str] = {}

    def check(self, infos: Sequence[Mapping[str, Any]]) -> None:
        if not all('captions' in info for info in infos):
            raise UserError('`test_evaluator` does not fit the data, which has no captions.')
        if len({(info['id'], info['label']) for info in infos}) < len(infos):
            raise UserError(
                'Scoring needs one prediction a video. Set `per_caption` for training alone.'
            )
        if self.tokenizer == 'ptb' or self.meteor:
            require_java()
        if self.meteor:
            meteor_score({0: ['a trial']}, {0: ['a trial']})

    def describe(self, prediction: BaseDataElement, classes: Sequence[str]) -> dict[str, Any]:
        return dict(
            id=prediction.id, caption=prediction.pred_caption, references=prediction.captions
        )

    def score(self, predictions: Sequence[dict[str, Any]]) -> dict[str, float]:
        corpora = self._corpora(predictions)
        scores = dict(bleu4=Bleu(4).compute_score(*corpora, verbose=0)[0][3])
        if self.meteor:
            scores['meteor'] = meteor_score(*corpora)
        scores['rouge_l'] = Rouge().compute_score(*corpora)[0]
        scores['cider'] = Cider().compute_score(*corpora)[0]
        return {name: 100 * float(score) for name, score in scores.items()}

    def score_each(self, predictions: Sequence[dict[str, Any]]) -> dict[str, list[float]]:
        return dict(cider=(100 * Cider().compute_score(*self._corpora(predictions))[1]).tolist())

    def across_tasks(
        self, per_task: Mapping[str, Sequence[float]], tasks: Sequence[Task]
    ) -> dict[str, float]:
        """Eq. 13 as ``cider_tilde``. Its 1/t makes it fall with no forgetting, so also without."""
        sizes = [len(task.own_classes) for task in tasks]
        pairs = zip(sizes, per_task['cider'], strict=True)
        weighted = sum(size * cider for size, cider in pairs) / sum(sizes)
        return dict(cider_tilde=weighted / len(tasks), cider_weighted=weighted)

    def export(self, predictions: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """COCO's result format."""
        return dict(
            captions=[dict(image_id=one['id'], caption=one['caption']) for one in predictions]
        )

    def _corpora(self, predictions: Sequence[dict[str, Any]]) -> tuple[_Corpus, _Corpus]:
        """The references and the guesses, as pycocoevalcap takes them."""
        tokens = self._tokenized
        texts = {text for one in predictions for text in (one['caption'], *one['references'])}
        if new := sorted(texts - tokens.keys()):
            tokens.update(zip(new, self._tokenize(new), strict=True))
        return (
            {i: [tokens[text] for text in one['references']] for i, one in enumerate(predictions)},
            {i: [tokens[one['caption']]] for i, one in enumerate(predictions)},
        )

    def _tokenize(self, texts: Sequence[str]) -> list[str]:
        lines = [clean_caption(without_accents(text)) for text in texts]
        if self.tokenizer == 'plain':
            return [' '.join(split_words(line)) for line in lines]
        return ptb_tokenize(lines) if self.tokenizer == 'ptb' else lines
