"""A template for each layout of data/chat/chat_layout.cc, with its labels in {% generation %}.

They were written for these tests, and output what the published templates of each layout output.
"""

SETUP = """
{%- set system = messages[0].content if messages[0].role == 'system' else default_system %}
{%- set turns = messages[1:] if messages[0].role == 'system' else messages %}
{%- if system is string and placement == 'rejected' %}{{ raise_exception('system') }}{% endif %}
{%- for turn in turns if alternates %}
    {%- if turn.role != loop.cycle('user', 'assistant') %}{{ raise_exception('order') }}{% endif %}
{%- endfor %}
{%- for turn in messages if strict and not turn.content %}{{ raise_exception('') }}{% endfor %}
{%- macro clean(text) %}{{ text.strip() if strips else text }}{% endmacro %}
"""

HEADERS = """
{%- macro header(role) %}{{ opener ~ (model if role == 'assistant' else role) ~ closer }}
{%- endmacro %}
{{- bos_token if has_bos }}
{%- if system is string and not placement %}
    {{- header('system') ~ dates ~ clean(system) ~ end ~ separator }}
{%- endif %}
{%- for turn in turns %}
    {{- header(turn.role) }}
    {{- system ~ '\\n\\n' if system is string and placement and loop.first }}
    {%- if turn.role != 'assistant' %}
        {{- clean(turn.content) ~ end }}
    {%- elif not reasons %}
        {%- generation %}{{ clean(turn.content) ~ end }}{% endgeneration %}
    {%- else %}
        {%- set parts = turn.content.split('</think>') %}
        {%- set thought = parts[0].split('<think>')[-1].strip('\\n') if parts[1:] else '' %}
        {%- set queries = turns | selectattr('role', '==', 'user')
                | rejectattr('content', '==', '<tool_response>1</tool_response>') | list %}
        {%- set is_final = queries
                and turns[loop.index:] | select('sameas', queries[-1]) | list == [] %}
        {%- set has_block = is_final and (loop.last or thought) %}
        {%- generation %}
            {{- '<think>\\n%s\\n</think>\\n\\n' % thought if has_block }}
            {{- (parts[-1].lstrip('\\n') if has_block or parts[1:] else turn.content) ~ end }}
        {%- endgeneration %}
    {%- endif %}
    {{- separator }}
{%- endfor %}
{{- header('assistant') ~ cue if add_generation_prompt or always_prompted }}
"""

INSTRUCTIONS = """
{%- macro system_turn(text) %}[SYSTEM_PROMPT]{{ space ~ text }}[/SYSTEM_PROMPT]{% endmacro %}
{{- bos_token }}
{{- system_turn(system) if system is string and not placement }}
{%- for turn in turns %}
    {%- if turn.role == 'assistant' %}
        {%- generation %}{{ answer_space ~ clean(turn.content) ~ eos_token }}{% endgeneration %}
        {{- separator }}
    {%- elif turn.role == 'system' %}
        {{- system_turn(turn.content) }}
    {%- else %}
        {{- opener }}
        {{- system ~ '\\n\\n' if system is string and placement and loop[placement] }}
        {{- turn.content ~ closer }}
    {%- endif %}
{%- endfor %}
"""


def create_template(body, **variables):
    assignments = (f"{{% set {name} = {value!r} %}}" for name, value in variables.items())
    return "".join(assignments) + SETUP + body


def create_chatml(**variables):
    tokens = {"opener": "<|im_start|>", "closer": "\n", "end": "<|im_end|>", "separator": "\n"}
    return create_template(HEADERS, model="assistant", **tokens, **variables)


def create_llama(**variables):
    tokens = {"opener": "<|start_header_id|>", "closer": "<|end_header_id|>\n\n"}
    options = {"end": "<|eot_id|>", "model": "assistant", "has_bos": True, "strips": True}
    return create_template(HEADERS, **tokens, **options, **variables)


def create_gemma(placement):
    tokens = {"opener": "<start_of_turn>", "closer": "\n", "end": "<end_of_turn>"}
    options = {"separator": "\n", "has_bos": True, "strips": True, "alternates": True}
    return create_template(HEADERS, model="model", placement=placement, **tokens, **options)


def create_mistral(space, **variables):
    defaults = {"opener": "[INST]" + space, "closer": "[/INST]", "answer_space": space}
    return create_template(INSTRUCTIONS, space=space, **defaults | {"alternates": True} | variables)


MISTRAL_V0 = {"closer": " [/INST]", "answer_space": "", "placement": "rejected"}
MISTRAL_V1 = {"opener": " [INST] ", "closer": " [/INST]", "placement": "first"}
DATES = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n"

# By layout id. After "+", the test sets the default system prompt "Be brief.", and the date too.
LAYOUT_TEMPLATES = {
    "chatml": create_chatml(),
    "chatml_bos+system": create_chatml(has_bos=True, default_system="Be brief."),
    "chatml_qwen3": create_chatml(reasons=True),
    "chatml_qwen3_thinking": create_chatml(reasons=True, cue="<think>\n"),
    "llama3": create_llama(),
    "llama3+date": create_llama(dates=DATES, default_system="Be brief."),
    "llama3_always_prompted": create_llama(always_prompted=True),
    "gemma": create_gemma("rejected"),
    "gemma3": create_gemma("first"),
    "mistral_v0": create_mistral(" ", **MISTRAL_V0),
    "mistral_v0_spaced": create_mistral(" ", separator=" ", **MISTRAL_V0),
    "mistral_v1": create_mistral(" ", **MISTRAL_V1),
    "mistral_v1_strict": create_mistral(" ", strict=True, **MISTRAL_V1),
    "mistral_v3": create_mistral(" ", strips=True, placement="last"),
    "mistral_v3_tekken": create_mistral("", placement="last"),
    "mistral_v7": create_mistral(" ", alternates=False),
    "mistral_v7_tekken+system": create_mistral("", alternates=False, default_system="Be brief."),
    "mistral_v7_tekken_alternating": create_mistral(""),
    "mistral_v7_tekken_strict": create_mistral("", strict=True),
}
