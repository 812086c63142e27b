"""Self-contained HTML pages. Whatever a template is given stays text."""

import jinja2


def render(package: str, template: str, **values: object) -> str:
    """Fills `template`, which lies in `package` or in its `templates` folder and may extend `page.html`."""
    own = jinja2.PackageLoader(package, "")
    shared = jinja2.PackageLoader("components", "templates")
    if template not in own.list_templates():
        own = jinja2.PackageLoader(package, "templates")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([own, shared]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(values)
    # A file name that is not UTF-8 arrives with surrogates, which no page can hold.
    return page.encode(errors="replace").decode()
