"""The verdict of a study: its decisions together with their sentences, and its JSON form."""

from dataclasses import dataclass, field
from typing import Any

from augreg.pipeline.analysis.comparisons import ComparisonResult, build_comparisons
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.head_comparisons import compare_heads, partition_by_head
from augreg.pipeline.analysis.recommendation import Recommendation, recommend_configuration
from augreg.pipeline.analysis.similarity import SplitLeakage, measure_split_leakage
from augreg.pipeline.formatting.advice import Advice, build_advice
from augreg.pipeline.formatting.comparisons import (
    Finding,
    describe_evidence,
    describe_method,
    iter_findings,
    iter_head_findings,
    iter_remarks,
)
from augreg.pipeline.formatting.next_step import NextStepAdvice, describe_next_step
from augreg.pipeline.formatting.recommendation import describe_decision
from augreg.pipeline.formatting.shell_commands import format_push_command
from augreg.pipeline.formatting.similarity import (
    describe_split_leakage,
    iter_grouping_remarks,
    serialize_grouping,
)


@dataclass(frozen=True)
class Verdict:
    """What to use, which comparisons are conclusive, and what would make the rest conclusive."""

    analysis: StudyAnalysis = field(repr=False, compare=False)
    recommended: Recommendation | None
    decision: list[str]  # the recommendation's sentences, or why there is none
    push_command: str | None
    findings: list[Finding]
    remarks: list[str]  # limits of the findings' scope
    advice: list[Advice]
    next_step: NextStepAdvice | None  # the change that is most likely to improve the model
    method: str
    primary: list[ComparisonResult]
    exploratory: list[ComparisonResult]
    head_comparisons: list[ComparisonResult]  # of the recommended head with each other one
    split_leakage: SplitLeakage | None  # None without the user's test split or similarity groups

    @property
    def headlines(self) -> list[str]:
        """The decision, findings, remarks, advice and next step, as one paragraph each."""
        return [
            " ".join(self.decision),
            *(finding.text for finding in self.findings),
            *self.remarks,
            *(advice.text for advice in self.advice),
            *([self.next_step.text] if self.next_step else []),
        ]

    def as_json(self) -> dict[str, Any]:
        """Return the fields of `augreg verdict --json`, except `data_changed`."""
        return {
            "headlines": self.headlines,
            "recommended": self.recommended and _serialize_recommendation(self.recommended),
            "contrasts": [
                _serialize_comparison(self.analysis, comparison) for comparison in self.primary
            ],
            "head_contrasts": [
                _serialize_comparison(self.analysis, item) for item in self.head_comparisons
            ],
            "advice": [advice._asdict() for advice in self.advice],
            "next_step": self.next_step and self.next_step.as_json(),
            "method": self.method,
            "similarity_groups": serialize_grouping(self.analysis.results, self.split_leakage),
        }


def compute_verdict(configurations: StudyAnalysis) -> Verdict:
    """Compare a study's configurations, recommend one, and describe the results.

    Args:
        configurations: The study, as `api.Configurations(results)` returns it.
    """
    primary, exploratory = build_comparisons(configurations)
    recommendation = recommend_configuration(configurations, primary + exploratory)
    method = describe_method(configurations, primary)
    selected = recommendation.configuration if recommendation else None
    primary, other_heads = partition_by_head(primary, selected)
    head_comparisons = compare_heads(configurations, selected) if selected else []
    leakage = measure_split_leakage(configurations, selected)
    decision = describe_decision(configurations, recommendation)
    if leakage:
        decision.append(describe_split_leakage(leakage, configurations.results.record.metric))
    return Verdict(
        analysis=configurations,
        recommended=recommendation,
        decision=decision,
        push_command=format_push_command(configurations) if recommendation else None,
        findings=[
            *iter_findings(configurations, primary),
            *iter_head_findings(configurations, head_comparisons),
        ],
        remarks=[
            *iter_remarks(configurations, primary),
            *iter_grouping_remarks(configurations.results),
        ],
        advice=build_advice(configurations, primary),
        method=method,
        next_step=describe_next_step(configurations, recommendation) if recommendation else None,
        primary=primary,
        exploratory=other_heads + exploratory,
        head_comparisons=head_comparisons,
        split_leakage=leakage,
    )


def _serialize_recommendation(recommendation: Recommendation) -> dict[str, Any]:
    fields = recommendation.axes | {
        "score": recommendation.score,
        "low": recommendation.low,
        "high": recommendation.high,
        "measured": recommendation.measured,
        "accuracy": recommendation.accuracy,
        "balanced_accuracy": recommendation.balanced_accuracy,
        "weak_classes": [weak_class._asdict() for weak_class in recommendation.weak_classes],
        "most_lost": recommendation.regret_bound,
        "provisional": recommendation.provisional,
        "compared_count": recommendation.compared_count,
        "cells": [row.cell for row in recommendation.cells],
    }
    if recommendation.test_score is not None:
        fields["test_score"] = recommendation.test_score
    return fields


def _serialize_comparison(analysis: StudyAnalysis, comparison: ComparisonResult) -> dict[str, Any]:
    low, high = comparison.interval if comparison.estimate else (None, None)
    return {
        "treatment": comparison.treatment.axes,
        "control": comparison.control.axes,
        "mean": comparison.estimate and comparison.estimate.mean,
        "low": low,
        "high": high,
        "seeds": len(comparison.seeds),
        "word": comparison.outcome.value,
        "settled": comparison.is_conclusive,
        "evidence": describe_evidence(analysis, comparison),
    }
