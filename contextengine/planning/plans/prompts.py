"""What the model is asked to do for a plan, and how a plan is put before it."""

from contextengine.core.payloads import compact
from contextengine.packing.forms import clip
from contextengine.planning.plans.plan import Plan
from contextengine.planning.references import as_text

_OUTPUT_CHARACTERS = 24_000
_STEPS = """A step is {"id", "tool", "arguments", "description", "after": [ids to wait for], "for_each", \
"constraints": [names of the constraints that it depends on]}. Use only the tools shown, by their exact names. In \
arguments, "${id}" or "${id.path[0]}" is an earlier step's output, and "${constraints.name}" a constraint's value: \
refer to a constraint rather than copy it. "for_each" is a list, or a reference to one, and calls the tool once per \
"${item}". Write nothing that the goal does not ask for."""

DRAFT = f"""Plan the tool calls that reach the goal. Answer with one JSON object: \
{{"constraints": {{name: value}}, "criteria": [...], "steps": [...]}}. Add the constraints that the goal or memory \
states and that are not listed yet. {_STEPS} A criterion says when the goal is reached. Where a program can check it, \
write {{"text", "output": "id.path"}} with any of "equals", "contains", "lacks", "matches" (a regular expression), \
"min" and "max"; otherwise only its text."""

REVISE = f"""A plan of tool calls cannot go on as it is. Answer with one JSON object, {{"steps": [...]}}, that \
replaces all the unfinished steps. Never repeat a finished step; refer to its output. Keep the id of a step that \
has the same purpose as before, since criteria refer to it. If nothing can help, give no steps. {_STEPS}"""

JUDGE = """Judge each numbered criterion by the steps' outputs alone. Answer with one JSON object: \
{"verdicts": [{"criterion": number, "met": true, false or null if the outputs do not tell, "reason": a few words}]}."""


def of_plan(plan: Plan) -> str:
    spec = plan.spec
    lines = [f"Goal: {spec.goal}", f"Constraints: {compact(spec.constraints)}"]
    lines += [f"Criterion: {compact(criterion.model_dump(exclude_unset=True))}" for criterion in spec.criteria]
    share = _OUTPUT_CHARACTERS // max(len(spec.steps), 1)
    for step in spec.steps:
        outcome = plan.outcomes[step.id]
        lines.append(f"Step {clip(compact(step.model_dump(exclude_defaults=True)), max(share, 400))}")
        if outcome.status == "ok":
            lines.append(f"  finished, with the output: {clip(as_text(outcome.output(step)), share)}")
        else:
            lines.append(f"  {outcome.status} {clip(outcome.error, share)}")
    return "\n".join(lines)
