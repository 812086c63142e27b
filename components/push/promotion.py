"""Acts on the gate's verdict: at the end of a run, or later when the owner overrides it."""

from components.artifacts.evaluation import EVALUATION_FILE, Evaluation, Verdict
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import CHECKPOINTS, RunPlan
from components.artifacts.result import RunResult
from components.errors import InvalidError
from components.io import ownership, progress, storage
from components.io.documents import now
from components.io.root import Root
from components.registry import publishing, serving
from components.registry.serving import history, own_publication
from components.registry.versions import VersionRecord, copy_model, describe_files
from components.runs import candidates, outcomes
from components.runs.candidates import CANDIDATE_FOLDER
from components.runs.clean import clean_after_run
from components.runs.report import page


def _version_record(plan: RunPlan, evaluation: Evaluation, model_dir: str) -> VersionRecord:
    return VersionRecord(
        run=plan.run,
        labels=ModelCard.of(model_dir).classes,
        # A model travels further than its root, and where Beam ran says nothing about it.
        configuration=plan.settings.model_dump(mode="json", exclude={"beam_args"}),
        data_fingerprint=plan.data_fingerprint,
        code_version=plan.code_version,
        metrics=evaluation.verdict.metrics(),
        generation=evaluation.generation,
        cautions=evaluation.verdict.cautions,
        learnt_slices=evaluation.learnt_slices,
        files=describe_files(model_dir),
    )


def _refusal(plan: RunPlan, verdict: Verdict, *, is_held: bool) -> RunResult:
    if not is_held and verdict.outcome == "promoted":
        command = candidates.approval_command(plan.run)
        reason = f"This candidate passed the gate, and waits for approval: `{command}`\n{verdict.reason}"
        return plan.result("held", reason, awaits_approval=True, approval_command=command)
    if not is_held:
        return plan.result(verdict.outcome, verdict.reason)
    opinion = "passed the gate" if verdict.outcome == "promoted" else f"would have been {verdict.outcome}"
    hold = f"Publishing is held since a rollback, until `everlens release`. This candidate {opinion}."
    return plan.result("held", f"{hold}\n{verdict.reason}")


def _publish_or_keep(plan: RunPlan, evaluation: Evaluation, model_dir: str) -> RunResult:
    root = plan.root
    verdict = evaluation.verdict
    publishing.finish_interrupted(root)
    _, served = serving.current(root)
    # An earlier try of this node may have published.
    event = own_publication(root, plan.run, after=plan.served_version)
    if event is None:
        publishing.require_still_served(served, plan.served_version)
        record = _version_record(plan, evaluation, model_dir)
        held = served is not None and served.held
        if held or verdict.outcome != "promoted" or plan.settings.operations.approve:
            # TFX's copy may be out of reach of `promote`, in a cluster's own artifact store.
            copy_model(model_dir, root.runs(plan.run, CANDIDATE_FOLDER), record)
            return _refusal(plan, verdict, is_held=held)
        event = publishing.publish(
            root,
            model_dir,
            record,
            replaces=plan.served_version,
            anchor=verdict.better_version,
            reason=verdict.reason,
        )
    return plan.result(
        "promoted", verdict.reason, version=event.version, model_dir=root.serving(event.version)
    )


def _finish(root: Root, result: RunResult, evaluation: Evaluation) -> RunResult:
    """Writes the report, and records the result with the verdict's figures."""
    verdict = evaluation.verdict
    figures = verdict.model_dump(include={"accuracy", "test_images", "far_accuracy"})
    figures |= {
        **verdict.tag_figures(),
        **verdict.anomaly_figures(),
        **verdict.decision_figures(),
        **verdict.slice_figures(),
        "model": evaluation.model,
        "right_to_wrong": verdict.served.right_to_wrong if verdict.served else None,
    }
    result = result.model_copy(update={**figures, "warnings": [*verdict.cautions, *verdict.warnings]})
    try:
        result.report = page.write(root, result, evaluation)
    except OSError as error:  # The model may be published by now, and the result must say so.
        progress.warn(f"The report was not written ({error}). `everlens report` writes it.")
    outcomes.finish(root, result)
    return result


def end_run(plan: RunPlan, evaluation: Evaluation, model_dir: str) -> RunResult:
    """Acts on the verdict, records the result and cleans up. Safe to call again after a kill."""
    evaluation.save(plan.root.runs(plan.run, EVALUATION_FILE))
    result = _publish_or_keep(plan, evaluation, model_dir)
    result = _finish(plan.root, result, evaluation)
    # Until now, a run that broke off would have resumed from them.
    other_runs = set(storage.list_names(plan.work)) - {CHECKPOINTS}
    ownership.remove(storage.join(plan.work, CHECKPOINTS, plan.run) if other_runs else plan.work)
    clean_after_run(plan.settings, result)
    return result


def _still_waits(root: Root, refusal: RunResult) -> bool:
    """Returns whether its candidate waits for approval. Raises InvalidError if a hold has overtaken it."""
    waiting = candidates.waiting(root)
    if waiting and waiting.run == refusal.run:
        return True
    _, served = serving.current(root)
    # The command in an old message must not undo a rollback.
    if refusal.awaits_approval and served and served.held:
        raise InvalidError(
            f"Publishing has been held since the candidate of run {refusal.run} passed the gate. "
            "See `everlens status`. To serve it all the same, give `everlens release` first."
        )
    return False


def _serve(
    root: Root, refusal: RunResult, candidate: str, verdict: Verdict, reason: str, *, is_approval: bool
) -> serving.Event:
    if not is_approval:
        return publishing.override(root, candidate, reason)
    # Were each approved model the anchor, small losses would add up.
    return publishing.approve(
        root, candidate, reason, replaces=refusal.version, anchor=verdict.better_version
    )


def promote(root: Root, run: str, reason: str) -> RunResult:
    """Serves the candidate that `run` held or refused, and lifts any hold."""
    refusal = candidates.result_of(root, run)
    if refusal.outcome == "promoted":
        raise InvalidError(
            f"Run {run} was published as version {refusal.version}. "
            f"To serve it again, use `everlens rollback --to {refusal.version}`."
        )
    # The command in an old message must not serve an older model than the one that was last looked at.
    if refusal.awaits_approval and (newer := candidates.successor(root, run)):
        raise InvalidError(
            f"The candidate of run {run} was replaced by that of run {newer.run}. See `everlens status`."
        )
    candidate = candidates.kept_folder(root, refusal)
    evaluation = Evaluation.load(root.runs(run, EVALUATION_FILE))

    publishing.finish_interrupted(root)
    _, event = history(root).head()
    is_approval = refusal.awaits_approval
    # The entry exists already if this command was killed before.
    if not event or (event.action, event.run) != ("promote", run):
        is_approval = _still_waits(root, refusal)
        event = _serve(root, refusal, candidate, evaluation.verdict, reason, is_approval=is_approval)
    account = f"Promoted by hand: {event.reason}\nIt had been {refusal.outcome}. {refusal.reason}"
    if is_approval:
        account = f"Promoted on approval: {event.reason}\n{evaluation.verdict.reason}"
    changes = {
        "outcome": "promoted",
        "reason": account,
        "awaits_approval": False,
        "approval_command": None,
        "version": event.version,
        "model_dir": root.serving(event.version),
        "finished": now(),
    }
    return _finish(root, refusal.model_copy(update=changes), evaluation)
