# Write a script and run it. If it fails, show the model how, up to three tries in all.
# The script runs as you, in no sandbox, so the operator has to allow it:
#   flowcore run examples/coding_loop.yaml --allow tools:std:exec --set goal="Print the sum of 1 to 100."

ir_version: "1.0.0"
id: coding-loop
state_schema: {goal: str, tries: str}

nodes:
  - id: start
    kind: template
    config: {template: "{goal}", out: task}
  - id: write
    kind: code
    config: {timeout_s: 10}
  - id: tally
    kind: template
    config: {template: "{tries}x", out: tries}
  - id: report
    kind: template
    config: {template: "{goal}\n\nThis script failed:\n{code}\n\nIts result: {run_result}", out: task}

rules:
  - {id: works, when: {node: write, verdict: pass}, then: [{kind: halt}]}
  - {id: give-up, when: {node: tally, tries: xxx}, then: [{kind: halt, reason: three scripts failed}]}
  - {id: again, when: {node: report}, then: [{kind: goto, target: write}]}
