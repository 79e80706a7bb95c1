"""Several replays as one flow: of successive releases, of several targets, or with several seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jobflow import Flow, Job, Maker

from al_workflows.errors import as_seed
from al_workflows.flows.replaying import ReplayMaker
from al_workflows.flows.runs import RunInputs, as_name, check_name, stem
from al_workflows.stores.documents import DatasetDoc, IdsDoc


@dataclass
class StudyMaker(Maker):
    """Replay each release for each target and seed, side by side. The output is the runs' names."""

    name: str = "study"
    replay: ReplayMaker = field(default_factory=ReplayMaker)
    seeds: Sequence[int] = ()
    """By default, only the replay's own."""

    def make(
        self, releases: Sequence[tuple[DatasetDoc, IdsDoc | None]], targets: Sequence[str], study_name: str
    ) -> Flow:
        """Replay stored releases, each given with the ids of its old release, if it has one.

        A run's name is the study's, followed by whatever tells the runs apart.
        """
        check_name(study_name)
        jobs: list[Job] = []
        names = []
        features: Job | None = None
        seeds = list(dict.fromkeys(map(as_seed, self.seeds))) or [self.replay.seed]
        for number, (dataset, old_ids) in enumerate(releases, 1):
            for target in targets:
                features = self.replay.features_job(
                    dataset.key, target, after=features.output if features else None
                )
                jobs.append(features)
                for seed in seeds:
                    parts = [
                        *[str(number), stem(dataset.name)] * (len(releases) > 1),
                        *[target] * (len(targets) > 1),
                        *[f"seed{seed}"] * (len(seeds) > 1),
                    ]
                    name = f"{study_name}-{as_name(*parts)}" if parts else study_name
                    inputs = RunInputs(
                        dataset.key, old_ids.key if old_ids else None, target, name, study_name
                    )
                    jobs += replace(self.replay, seed=seed).run_jobs(features.output, inputs)
                    names.append(jobs[-1].output.name)
        return Flow([*jobs], names, name=self.name)
