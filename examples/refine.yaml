# An optimizer drafts and an evaluator grades, until a draft passes or three have failed.
#   flowcore run examples/refine.yaml --set brief="A slogan for a bakery that opens at five."

ir_version: "1.0.0"
id: refine
state_schema: {brief: str, tries: str}

nodes:
  - id: start
    kind: template
    config: {template: "{brief}", out: question}
  - id: draft
    kind: reason
    config: {instructions: "Write what the user asks for, and give it as the answer."}
  - id: present
    kind: template
    config: {template: "Brief: {brief}\nDraft: {answer}", out: content}
  - id: grade
    kind: judge
    config: {rubric: "The draft does what the brief asks, in under twenty words."}
  - id: tally
    kind: template
    config: {template: "{tries}x", out: tries}
  - id: give-feedback
    kind: template
    config: {template: "{content}\nThat draft failed: {rationale}\nWrite a better one.", out: question}

rules:
  - {id: passed, when: {node: grade, verdict: pass}, then: [{kind: halt}]}
  - {id: give-up, when: {node: tally, tries: xxx}, then: [{kind: halt, reason: three drafts failed}]}
  - {id: again, when: {node: give-feedback}, then: [{kind: goto, target: draft}]}
