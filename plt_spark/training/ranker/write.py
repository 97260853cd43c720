"""Writing a ranker's tables beside a tree model's."""

from __future__ import annotations

from plt_spark.core.ranker.pairs import Tables
from plt_spark.core.ranker.scorer import Scorer
from plt_spark.model.ranker.store import RankerSummary, ranker_tables
from plt_spark.model.store.manifest import Manifest
from plt_spark.training.folders import RunFolders


def write_ranker(
    folders: RunFolders, manifest: Manifest, tables: Tables, scorer: Scorer, facts: dict
) -> Manifest:
    """`facts` has those fields of a `RankerSummary` that the tables and the scorer do not tell."""
    parts, pretrained = dict(manifest.tables), tables.name_vectors
    for name, pieces in ranker_tables(tables, scorer).items():
        where = f"{folders.run}/{name}"
        if folders.earlier:
            folders.model.remove(where)
        parts[name] = [part for table in pieces for part in folders.model.write_table(where, table)]
    told = {
        "boosted_trees": len(scorer.trees.roots),
        "intercept": scorer.intercept,
        "neighbour_rows": tables.neighbour_labels.rows,
        "names": len(tables.names.label) if tables.names else 0,
        "names_without_rows": tables.names.rows - manifest.rows if tables.names else 0,
        "vectors": tables.vectors.terms.shape[1] if tables.vectors else 0,
        "encoder": pretrained.encoder if pretrained else None,
        "encoder_width": len(pretrained.sample) if pretrained else 0,
    }
    summary = RankerSummary.model_validate(facts | told)
    return manifest.model_copy(update={"tables": parts, "ranker": summary.model_dump()})
