"""A campaign in a sentence and in tables."""

import pandas as pd
import pyarrow as pa

from al_workflows.errors import first_few
from al_workflows.materials import UNITS, dropped_table
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import get_orders, get_rounds
from al_workflows.stores.dft_documents import CampaignDoc


def round_table(archive: Archive, campaign: CampaignDoc) -> pd.DataFrame:
    """Return what each round bought and cost, references included."""
    rows = [
        (
            number,
            "open" if not batch.is_closed else "selection" if batch.is_selection else "calibration",
            *(batch.n_orders, batch.n_labels, batch.n_failed, batch.n_calculations, batch.cost, batch.rmse),
        )
        for number, batch in enumerate(get_rounds(archive, campaign), 1)
    ]
    columns = ["round", "kind", "ordered", "labels", "failed", "calculations", "cost", "test_rmse"]
    return pd.DataFrame(rows, columns=columns).astype({"test_rmse": float})


def failure_table(archive: Archive, campaign: CampaignDoc) -> pd.DataFrame:
    """Return each material whose calculation failed, and why."""
    rows = [
        (order.material_id, number, order.failure)
        for number, batch in enumerate(get_rounds(archive, campaign), 1)
        for order in get_orders(archive, batch)
        if order.failure
    ]
    return pd.DataFrame(rows, columns=["material_id", "round", "failure"])


def left_out(archive: Archive, campaign: CampaignDoc) -> pd.DataFrame:
    """Return the candidates that could not be chosen or were passed over, and why."""
    blobs = [campaign.dropped, *(batch.passed_over for batch in get_rounds(archive, campaign))]
    return pa.concat_tables(
        [dropped_table([], []), *(archive.blobs.get_table(blob) for blob in blobs if blob)]
    ).to_pandas()


def conclusion(campaign: CampaignDoc, rounds: pd.DataFrame) -> str:
    """Say what a campaign has bought, and where it stands."""
    unit = f" {UNITS.get(campaign.target, '')}".rstrip()
    errors = rounds["test_rmse"].dropna()
    bought = rounds.loc[rounds["kind"] == "selection", "labels"].sum()
    sentences = [
        f"{campaign.name} has bought {bought:,} {campaign.target} labels from {campaign.recipe} with "
        f"{rounds['calculations'].sum():,} calculations in {len(rounds)} round{'s' * (len(rounds) != 1)}; "
        f"{rounds['failed'].sum():,} failed."
    ]
    if len(errors):
        course = f"went from {errors.iloc[0]:.3g} to" if len(errors) > 1 else "is"
        sentences.append(f"The test RMSE {course} {errors.iloc[-1]:.3g}{unit}.")
    if campaign.suspects:
        sentences.append(f"That leaves out labels that look wrong: {first_few(campaign.suspects)}.")
    if campaign.scatter is not None:
        sentences.append(
            f"Calibrated to {campaign.calibrated_to}, the held-out scatter is {campaign.scatter:.3g}{unit}."
        )
    if campaign.is_waiting:
        sentences.append("It is waiting for labels: calculate the batch, and give them to --import-labels.")
    elif campaign.stopped:
        sentences.append(f"It has stopped, as {campaign.stopped}.")
    return " ".join(sentences)
