"""Self-contained HTML pages. Whatever a template is given stays text."""

import jinja2


def render(package: str, template: str, **values: object) -> str:
    """Fills `template`, which lies in `package`'s `templates` folder and may extend `page.html`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("components.io")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(values)
    # A file name that is not UTF-8 arrives with surrogates, which no page can hold.
    return page.encode(errors="replace").decode()
