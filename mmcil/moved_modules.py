"""Keeps the module paths of release 0.1.0 importing."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Both paths are below `mmcil`.
MOVED = {
    'datasets.caption_file': 'datasets.formats.caption_file',
    'datasets.caption_text': 'datasets.formats.caption_text',
    'datasets.caption_transforms': 'datasets.transforms.captions',
    'datasets.catalog': 'datasets.formats.catalog',
    'datasets.data_root': 'datasets.formats.data_root',
    'datasets.feature_store': 'datasets.formats.feature_store',
    'datasets.five_crop': 'datasets.transforms.five_crop',
    'datasets.frame_cache': 'datasets.video.frame_cache',
    'datasets.frame_file': 'datasets.video.frame_file',
    'datasets.generated': 'datasets.preparation.generated',
    'datasets.generated_captions': 'datasets.preparation.generated',
    'datasets.ordered_decode': 'datasets.transforms.ordered_decode',
    'datasets.prepare': 'datasets.preparation.prepare',
    'datasets.prepare_captions': 'datasets.preparation.captions',
    'datasets.probe': 'datasets.video.probe',
    'datasets.rerooting': 'datasets.locations',
    'datasets.splitting': 'datasets.preparation.splits',
    'datasets.text_files': 'datasets.formats.text_files',
    'datasets.video_folder': 'datasets.preparation.video_folder',
    'engine.base_task': 'engine.checkpoints.base_task',
    'engine.cache_filling': 'engine.data.frame_cache',
    'engine.checkpoint': 'engine.checkpoints.format',
    'engine.dry_run': 'engine.checks.dry_run',
    'engine.extension_checks': 'engine.checks.extension',
    'engine.held_out': 'engine.data.held_out_videos',
    'engine.loading': 'engine.data.loaders',
    'engine.mid_epoch': 'engine.checkpoints.mid_epoch',
    'engine.origin': 'engine.checkpoints.resuming',
    'engine.prediction': 'inference.prediction',
    'engine.recorder': 'engine.checkpoints.recorder',
    'engine.run_config': 'engine.checks.run_config',
    'engine.stopwatch': 'engine.loop',
    'engine.stored_config': 'engine.checkpoints.stored_config',
    'engine.trained': 'engine.checkpoints.trained_model',
    'engine.training_data': 'engine.data.training_videos',
    'engine.transport': 'engine.data.loaders',
    'engine.tsm_policy': 'engine.optimization',
    'engine.vetting': 'engine.checkpoints.vetting',
    'memory.budget': 'memory.exemplars.budget',
    'memory.class_moments': 'memory.statistics.class_moments',
    'memory.class_statistics': 'memory.statistics.class_statistics',
    'memory.condensing_loss': 'memory.condensers.loss',
    'memory.draft_fitting': 'memory.condensers.optimizer',
    'memory.exemplar_buffer': 'memory.exemplars.buffer',
    'memory.filling': 'memory.exemplars.budget',
    'memory.frame_condenser': 'memory.condensers.frame_condenser',
    'memory.frame_draft': 'memory.condensers.draft',
    'memory.frozen_recognizer': 'memory.condensers.frozen_recognizer',
    'memory.herding': 'memory.samplers',
    'memory.making': 'memory.exemplars.writer',
    'memory.nearest_to_mean': 'memory.samplers',
    'memory.pending': 'memory.exemplars.pending',
    'memory.previews': 'memory.exemplars.previews',
    'memory.random_sampling': 'memory.samplers',
    'memory.recipe': 'memory.exemplars.recipe',
    'memory.replay': 'memory.exemplars.replay',
    'memory.shards': 'memory.exemplars.shards',
    'memory.source_frames': 'memory.exemplars.recipe',
    'memory.storing': 'memory.exemplars.writer',
}


class MovedModules(MetaPathFinder, Loader):
    """An old path gives the module itself, and no copy, so nothing is registered twice."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:  # type: ignore[override]
        package, _dot, path = name.partition('.')
        return ModuleSpec(name, self) if package == 'mmcil' and path in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        path = MOVED[module.__name__.removeprefix('mmcil.')]
        sys.modules[module.__name__] = import_module(f'mmcil.{path}')
