"""Prints, as JSON, what transformers makes of some text.

usage: text.py templates CASES.json   renders each case with its own template
"""

import json
import sys
from pathlib import Path


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def templates(path):
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import render_jinja_template

    for case in read(path):
        messages = case["request"].pop("messages")
        try:
            texts, _ = render_jinja_template(
                [messages], chat_template=case["template"], add_generation_prompt=True,
                bos_token="<s>", eos_token="</s>", **case["request"],
            )
            yield {"text": texts[0]}
        except (TemplateError, TypeError, RecursionError) as error:
            # Only the template's own raise_exception gives the base class.
            yield {"error": str(error), "crashed": type(error) is not TemplateError}


print(json.dumps(list({"templates": templates}[sys.argv[1]](*sys.argv[2:]))))
