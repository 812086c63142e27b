import collections

from pipeline.labelling.page import class_keys

NO_GUESSES = collections.Counter()


def test_a_digit_has_its_own_key_unless_another_class_had_it():
    keys = class_keys.assigned(["a", "1", "2", "dog"], {"dog": "2"}, NO_GUESSES)
    assert keys == {"dog": "2", "1": "1", "a": "3", "2": "4"}


def test_scarce_keys_go_to_the_most_often_guessed_and_then_stay():
    classes = [f"class {number}" for number in range(300)]
    keys = class_keys.assigned(classes, {}, collections.Counter({"class 299": 5}))
    assert (keys["class 299"], len(set(keys.values()))) == ("1", 29)
    assert class_keys.assigned(classes, keys, collections.Counter({"class 200": 9})) == keys


def test_a_damaged_file_of_keys_is_passed_over(tmp_path):
    class_keys.keep({"cat": "7"}, str(tmp_path))
    assert class_keys.kept(str(tmp_path)) == {"cat": "7"}
    next(tmp_path.iterdir()).write_text("{")
    assert class_keys.kept(str(tmp_path)) == {}
